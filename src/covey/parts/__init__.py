"""The pieces that algorithms are built from. `docs/api.md` describes each."""

from covey.core.arrays import masked_mean
from covey.parts.agents.actor import Actor, ActorPolicy
from covey.parts.agents.exploration import EpsilonSettings
from covey.parts.agents.q_critic import QCritic
from covey.parts.agents.q_network import EpsilonGreedy, QNetwork
from covey.parts.agents.value_critic import ValueCritic
from covey.parts.layers.dense import MLP
from covey.parts.layers.mixers import Mixer, MonotonicMixer
from covey.parts.layers.settings import LayerSettings, NetworkSettings
from covey.parts.learners.gradient_step import GradientStep, ValueErrors
from covey.parts.learners.objectives import Objective
from covey.parts.learners.off_policy import OffPolicy
from covey.parts.learners.on_policy import OnPolicy
from covey.parts.learners.state import LearnerState
from covey.parts.networks.inputs import Inputs
from covey.parts.networks.team_network import TeamNetwork
from covey.parts.networks.user_network import Network
from covey.parts.rl.action_values import chosen_values, greedy_actions
from covey.parts.rl.batch import Batch
from covey.parts.rl.distributions import ActionDistribution, ActionNoise
from covey.parts.rl.losses import ppo_policy_loss, qmix_loss, td_loss, value_loss
from covey.parts.rl.normalisers import StateNormaliser, TeamNormaliser, ValueNormaliser
from covey.parts.rl.optimisers import OptimiserSettings, linear_schedule, update_target
from covey.parts.rl.replay import Replay
from covey.parts.rl.returns import Transitions, agent_transitions, lambda_returns, team_transitions

__all__ = [
    "MLP",
    "ActionDistribution",
    "ActionNoise",
    "Actor",
    "ActorPolicy",
    "Batch",
    "EpsilonGreedy",
    "EpsilonSettings",
    "GradientStep",
    "Inputs",
    "LayerSettings",
    "LearnerState",
    "Mixer",
    "MonotonicMixer",
    "Network",
    "NetworkSettings",
    "Objective",
    "OffPolicy",
    "OnPolicy",
    "OptimiserSettings",
    "QCritic",
    "QNetwork",
    "Replay",
    "StateNormaliser",
    "TeamNetwork",
    "TeamNormaliser",
    "Transitions",
    "ValueCritic",
    "ValueErrors",
    "ValueNormaliser",
    "agent_transitions",
    "chosen_values",
    "greedy_actions",
    "lambda_returns",
    "linear_schedule",
    "masked_mean",
    "ppo_policy_loss",
    "qmix_loss",
    "td_loss",
    "team_transitions",
    "update_target",
    "value_loss",
]
