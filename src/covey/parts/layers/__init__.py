"""Layers: dense, recurrent, attention, graph and mixing networks, and their settings."""
