"""The built-in tasks, compiled with JAX."""
