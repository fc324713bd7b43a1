"""One package a family."""
