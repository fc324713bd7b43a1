"""The pieces that algorithms are built from. `docs/api.md` describes each."""

from covey.algorithms.objectives import Objective
from covey.algorithms.off_policy import OffPolicy
from covey.algorithms.on_policy import OnPolicy
from covey.core.arrays import masked_mean
from covey.nn.distributions import ActionDistribution, ActionNoise
from covey.nn.inputs import Inputs
from covey.nn.layers import MLP
from covey.nn.mixers import Mixer, MonotonicMixer
from covey.nn.networks import TeamNetwork
from covey.nn.settings import LayerSettings, NetworkSettings
from covey.nn.user_network import Network
from covey.rl.action_values import chosen_values, greedy_actions
from covey.rl.actor import Actor, ActorPolicy
from covey.rl.batch import Batch
from covey.rl.exploration import EpsilonSettings
from covey.rl.gradient_step import GradientStep, ValueErrors
from covey.rl.losses import ppo_policy_loss, qmix_loss, td_loss, value_loss
from covey.rl.normalisers import StateNormaliser, TeamNormaliser, ValueNormaliser
from covey.rl.optimisers import OptimiserSettings, linear_schedule, update_target
from covey.rl.q_critic import QCritic
from covey.rl.q_network import EpsilonGreedy, QNetwork
from covey.rl.replay import Replay
from covey.rl.returns import Transitions, agent_transitions, lambda_returns, team_transitions
from covey.rl.state import LearnerState
from covey.rl.value_critic import ValueCritic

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
