"""Keeping secrets and local paths out of what Covey stores and prints."""
