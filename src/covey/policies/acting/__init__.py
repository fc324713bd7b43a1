"""The parts of `TrainedPolicy.act`, which works on observations and actions as the environment has them."""
