"""One training loop over members that share a compiled program, on any number of devices."""
