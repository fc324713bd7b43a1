"""Recorded episodes: their files, and the making of them from a user's logs."""
