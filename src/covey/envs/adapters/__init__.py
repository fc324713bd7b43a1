"""Adapters between Covey and the interfaces that environments are written for."""
