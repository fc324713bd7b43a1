"""The pieces that algorithms are built from."""

from covey.parts.arrays import masked_mean
from covey.parts.distributions import ActionDistribution, ActionNoise
from covey.parts.networks import Inputs, LayerSettings, NetworkSettings, TeamNetwork
from covey.parts.normalisers import TeamNormaliser
from covey.parts.optimisers import OptimiserSettings, linear_schedule
from covey.parts.returns import Transitions, agent_transitions, lambda_returns, team_transitions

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
