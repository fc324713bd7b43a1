"""The machine that Covey computes on: its devices, its cores and memory, and the settings of JAX."""
