"""Builds, audits and publishes the wheels. noxfile.py runs it, and it is not installed."""
