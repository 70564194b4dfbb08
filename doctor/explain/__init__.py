"""Names the causes of the errors in a log."""
