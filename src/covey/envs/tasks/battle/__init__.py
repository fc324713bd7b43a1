"""A compiled copy of MAgent2's battle. Nothing is imported here, so that a worker can use the wrapper without JAX."""
