"""The page that a browser gets at the server's address."""
