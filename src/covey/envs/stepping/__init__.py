"""Stepping Python environments: one instance, or a pool of them in this process or in workers."""
