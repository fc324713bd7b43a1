"""A team's network, which applies layers to each role."""
