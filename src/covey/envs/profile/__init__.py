"""The task profile: all that Covey concludes about an environment, and the evidence that it concludes it from."""
