"""The mathematics and the data of reinforcement learning: losses, returns, normalisers, optimisers and replay."""
