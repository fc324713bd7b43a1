"""Saved policies: their file, acting with one, and starting a run from one."""
