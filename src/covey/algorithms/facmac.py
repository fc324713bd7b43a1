"""Factored multi-agent centralised policy gradients (Peng et al. 2021)."""

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.qmix import MixerSettings, configured_mixer, ineffective_mixer_settings, mix
from covey.algorithms.replay_actor_critic import DeterministicActorCritic, Weights
from covey.core.algorithm import Metrics
from covey.core.arrays import masked_mean
from covey.core.conversion import NameOrClass
from covey.core.settings import setting
from covey.core.team import Team
from covey.parts.agents.deterministic_actor import DeterministicActor
from covey.parts.agents.q_critic import QCritic
from covey.parts.layers.mixers import Mixer
from covey.parts.learners.gradient_step import LossMetrics, ValueErrors
from covey.parts.networks.inputs import Hidden
from covey.parts.rl.batch import Batch, Critic
from covey.parts.rl.losses import facmac_policy_loss, td_loss
from covey.parts.rl.returns import one_step_returns


class FactoredCritic(Critic):
    """Q_tot = mixer(Q_1(τ_1, a_1), …, Q_N(τ_N, a_N); s)."""

    agents: QCritic
    mixer: Mixer

    def utilities(self, batch: Batch, actions: Array | None = None) -> Float[Array, "time sequence agent"]:
        return self.agents(batch, actions)[0]

    def __call__(self, batch: Batch, actions: Array) -> Float[Array, "time sequence"]:
        return mix(self.mixer, self.utilities(batch, actions), batch)

    def initial_hidden(self, batch: tuple[int, ...]) -> Hidden:
        return self.agents.initial_hidden(batch)

    def hidden_states(self, batch: Batch) -> Hidden:
        return self.agents.hidden_states(batch)


class FACMAC(MixerSettings, DeterministicActorCritic):
    """Deterministic actors are trained jointly to maximise one factored critic, using every agent's current policy."""

    name = "facmac"
    _mixers = ("monotonic", "sum", "unrestricted")

    gamma: float = 0.95
    mixer: NameOrClass = setting(
        "monotonic", "monotonic, which is QMIX's; sum; unrestricted; or file.py:Class.", overrides=True
    )

    def reads_state(self) -> bool:
        return self.mixer != "sum"

    def networks(self, team: Team, key: PRNGKeyArray) -> Weights:
        actor_key, critic_key, mixer_key = jax.random.split(key, 3)
        agents = QCritic(team, self, [critic_key], centralised=False)
        critic = FactoredCritic(agents, configured_mixer(self, team, mixer_key))
        return Weights(DeterministicActor.build(team, self, actor_key, self.ensemble), critic)

    def critic_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, LossMetrics]:
        """(Q_tot(τ, a, s) − y)², with y = r + γ·Q_tot⁻(τ′, μ⁻(τ′), s′)."""
        next_q_total = target.critic(batch.next, self._target_actions(target, batch))
        next_q_total = self.bootstrap_values(batch, batch.transitions, next_q_total)
        targets, valid = one_step_returns(batch.transitions, next_q_total, self.gamma), batch.transitions.valid
        utilities = weights.critic.utilities(batch.current)
        q_total = mix(weights.critic.mixer, utilities, batch.current)
        loss = td_loss(q_total, targets, valid)
        return loss, {
            "critic_loss": loss,
            "value": batch.reward_scale * masked_mean(q_total, valid),
            "errors": ValueErrors(utilities, targets - q_total, valid),
        }

    def actor_loss(self, weights: Weights, target: Weights, batch: Batch) -> tuple[Array, Metrics]:
        """−Q_tot(τ, μ_1(τ_1), …, μ_N(τ_N), s). No action comes from replay, as the team-mates' do in MADDPG."""
        current, output = batch.current, weights.actor(batch.current)
        q_total = weights.critic(current, self._present_actions(output, batch))
        acted = batch.transitions.valid[..., None] & current.steps.acting
        loss = facmac_policy_loss(q_total, output.mean_square(), acted, self.logit_penalty)
        return loss, {"actor_loss": loss}

    def unused_settings(self, team: Team) -> dict[str, str]:
        return super().unused_settings(team) | ineffective_mixer_settings(self)
