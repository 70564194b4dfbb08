"""`kt serve`."""
