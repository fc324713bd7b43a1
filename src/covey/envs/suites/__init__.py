"""The JAX environments of other packages, adapted to `Env`."""
