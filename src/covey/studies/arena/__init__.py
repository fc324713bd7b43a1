"""Tournaments between saved policies."""
