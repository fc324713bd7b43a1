"""The pieces that algorithms are built from."""

from covey.core.arrays import masked_mean
from covey.nn.distributions import ActionDistribution, ActionNoise
from covey.nn.networks import Inputs, LayerSettings, NetworkSettings, TeamNetwork
from covey.rl.normalisers import TeamNormaliser
from covey.rl.optimisers import OptimiserSettings, linear_schedule
from covey.rl.returns import Transitions, agent_transitions, lambda_returns, team_transitions

__all__ = [
    "ActionDistribution",
    "ActionNoise",
    "Inputs",
    "LayerSettings",
    "NetworkSettings",
    "OptimiserSettings",
    "TeamNetwork",
    "TeamNormaliser",
    "Transitions",
    "agent_transitions",
    "lambda_returns",
    "linear_schedule",
    "masked_mean",
    "team_transitions",
]
