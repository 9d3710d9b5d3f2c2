"""The `blind` command."""
