"""Executors run a study's jobs, on this machine or on a Ray cluster."""
