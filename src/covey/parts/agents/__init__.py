"""Actors, Q-networks and critics, and the policy that acts with them."""
