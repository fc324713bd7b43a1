"""Environments: the built-in tasks, and all that is needed to play outside ones."""
