"""Model files: finding them, reading their headers, and giving both formats one set of names."""
