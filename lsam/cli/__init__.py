"""The commands that need no cluster. Each imports what it needs when it runs, so `--help` is instant."""
