"""Collectors play rollouts, in compiled or in hosted environments."""
