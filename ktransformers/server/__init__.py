"""The HTTP server: each protocol is a thin translation to the service."""
