"""Environments and helpers that several test files share."""
