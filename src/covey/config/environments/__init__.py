"""From the name or the factory of an environment to an opened source, with its profile and its identity."""
