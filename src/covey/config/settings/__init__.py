"""The settings of a run. A `Request` has those that were given, and `resolver.resolve` fills in the others."""
