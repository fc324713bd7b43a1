"""Pools that step many hosted environments, in this process or in worker processes."""
