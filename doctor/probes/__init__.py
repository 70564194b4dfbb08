"""Code that runs only in a child process, because what it loads may crash or hang."""
