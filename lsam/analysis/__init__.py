"""From results to ranks, tests, plots and the sections of a report. It needs no JAX."""
