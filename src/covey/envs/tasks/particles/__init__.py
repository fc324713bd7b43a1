"""The mpe2 particle tasks in JAX, with the same agent names, options, observations, actions and rewards."""
