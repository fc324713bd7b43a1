"""The mapping between an environment's spaces and a policy's arrays."""
