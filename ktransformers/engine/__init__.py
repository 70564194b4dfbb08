"""Continuous batching over a runner. It deals in tokens, and knows no text and no model."""
