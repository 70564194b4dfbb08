"""The `kt` command. Each command imports what it needs inside itself, so that `kt --help` is quick."""
