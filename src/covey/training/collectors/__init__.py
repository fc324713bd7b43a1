"""The sources of experience: JAX environments, Python environments and recorded episodes."""
