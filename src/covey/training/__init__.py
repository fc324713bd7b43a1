"""Training: a `Runner` holds the state of a run, takes rollouts from a collector, and updates the teams on them."""
