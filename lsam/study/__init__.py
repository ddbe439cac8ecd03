"""Studies: the study file, the jobs it expands to, their order, and the store of their results."""
