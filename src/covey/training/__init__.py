"""The training loop, its two collectors, and evaluation."""
