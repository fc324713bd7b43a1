"""Compiled copies of the mpe2 particle tasks: the same agent names, options, observations, actions and rewards."""
