"""The base classes of methods, which turn rollouts into gradient steps."""
