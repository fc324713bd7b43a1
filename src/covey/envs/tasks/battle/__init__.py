"""MAgent2's battle in JAX. Nothing is imported here, so that a worker can use the wrapper without JAX."""
