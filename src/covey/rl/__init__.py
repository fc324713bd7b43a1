"""The building blocks of reinforcement learning: losses, returns, replay, normalisers and exploration."""
