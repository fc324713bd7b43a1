"""The settings of a run: those that were given, the defaults that fill in the rest, and the source of each."""
