"""An off-policy method of your own: value factorisation with a mixer that attends to the agents.

It is a simple form of Qatten (Yang et al. 2020).

covey train examples/off_policy.py:Qatten two-step --steps 20k
"""

from typing import NamedTuple

import jax

from covey.core import setting
from covey.parts import (
    MLP,
    EpsilonGreedy,
    EpsilonSettings,
    Mixer,
    Objective,
    OffPolicy,
    QNetwork,
    StateNormaliser,
    chosen_values,
    greedy_actions,
    qmix_loss,
)


class AttentionMixer(Mixer):
    """Q_tot = Σ_h |w_h(s)| · Σ_i softmax_i(e_h(s)) · q_i + V(s). It takes any leading axes."""

    attention: MLP
    head_weights: MLP
    value: MLP

    def __init__(self, agents, state_size, heads, key):
        keys = jax.random.split(key, 3)
        self.attention = MLP((state_size, 32, heads * agents), keys[0])
        self.head_weights = MLP((state_size, 32, heads), keys[1])
        self.value = MLP((state_size, 32, 1), keys[2], gain=0.1)

    def __call__(self, utilities, state):
        scores = self.attention(state.vector).reshape(*utilities.shape[:-1], -1, utilities.shape[-1])
        heads = (jax.nn.softmax(scores) * utilities[..., None, :]).sum(-1)
        return (abs(self.head_weights(state.vector)) * heads).sum(-1) + self.value(state.vector)[..., 0]


class Weights(NamedTuple):
    q_network: QNetwork
    mixer: AttentionMixer


class Qatten(EpsilonSettings, OffPolicy):
    """Q-learning of the team's value, which an attention mixer builds from the agents' utilities."""

    name = "qatten"

    team_reward: str = "mean"  # so that `batch.transitions` are the team's
    max_grad_norm: float = 10.0
    heads: int = setting(4, "The mixer's attention heads.", low=1)

    def reads_state(self):
        return True

    def networks(self, team, key):
        q_key, mixer_key = jax.random.split(key)
        mixer = AttentionMixer(team.size, StateNormaliser.spec(team).size, self.heads, mixer_key)
        return Weights(QNetwork(team, self, q_key), mixer)

    def policy(self, state, progress):
        return EpsilonGreedy(state.weights.q_network, state.normaliser, self.epsilon_at(progress))

    def objectives(self):
        return [Objective(self.loss)]

    def loss(self, weights, target, batch):
        current, following = batch.current, batch.next
        q = weights.q_network(batch)  # [time + 1, sequence, agent, head, choice]
        q_total = weights.mixer(chosen_values(q[:-1], current.actions.discrete, current.steps), current.state)

        best = greedy_actions(batch.team, q[1:], following.steps)  # double Q-learning: the online network chooses
        next_utilities = chosen_values(target.q_network(following), best, following.steps)
        next_q_total = target.mixer(next_utilities, following.state)

        loss = qmix_loss(q_total, next_q_total, batch.transitions, self.gamma)
        return loss, {"td_loss": loss}
