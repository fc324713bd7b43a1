"""A twin of MAgent2's battle. Nothing is imported here, so that a worker can use the lens without JAX."""
