"""The commands that run on Ray, and the `lsam` entry point."""
