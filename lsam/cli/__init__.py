"""The commands that need no cluster. A command's module is imported when it runs, so `--help` is instant."""
