"""The actors, the critics, and the policy that the actors define."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core.algorithm import EncoderFactory, Mode, Policy
from covey.core.arrays import select, split_key, with_leading_axes, zero_unless
from covey.core.specs import ObservationSpec, Roster
from covey.core.steps import Action, Observation, TimeStep
from covey.core.team import Team
from covey.nn.distributions import ActionNoise, mask_illegal, split_outputs, within_bounds
from covey.nn.many_roles import split_by_role, with_roles_padded
from covey.nn.networks import Inputs, LayerSettings, TeamNetwork, settings_for_input
from covey.rl.normalisers import TeamNormaliser

_SUMMARY_WIDTH = 16
_MOST_ALLIES = 2  # together they weigh no more than this many, or a crowd's sum would swing with every update


def as_moves(features: Float[Array, "... action_size"], acting: Bool[Array, "..."]) -> Float[Array, "... move"]:
    """An action as a critic reads it: its features and a 1, or all zeros for an agent that did not act."""
    return zero_unless(acting, jnp.concatenate([features, jnp.ones_like(features[..., :1])], -1))


class Actor(eqx.Module):
    """μ(o) for every agent, from the member of the ensemble whose episode it is."""

    members: tuple[TeamNetwork, ...]
    team: Team = eqx.field(static=True)

    @classmethod
    def build(
        cls, team: Team, settings: LayerSettings, count: int, key: PRNGKeyArray, encoder: EncoderFactory | None
    ) -> "Actor":
        networks = (
            TeamNetwork(team, settings, own_key, outputs=team.action_size, gain=0.1, encoder=encoder)
            for own_key in split_key(key, count)
        )
        return cls(tuple(networks), team)

    def __call__(self, steps: TimeStep, seen: tuple[Observation, ...], member: Int[Array, "..."]) -> "Intent":
        inputs = Inputs(seen, steps.first, steps.acting)
        outputs, *others = (network.step(None, inputs)[1] for network in self.members)
        for number, other in enumerate(others, 1):
            outputs = select(member == number, other, outputs)
        logits, drive = split_outputs(self.team, outputs)
        return Intent(logits, self.team.legal(steps), drive, self.team)


@dataclasses.dataclass(frozen=True)
class Intent:
    """An actor's outputs."""

    logits: Float[Array, "... agent head choice"]
    legal: Bool[Array, "... agent head choice"]
    drive: Float[Array, "... agent dim"]  # the vector before it is squashed
    team: Team

    def vector(self, noise: Array | float) -> Float[Array, "... agent dim"]:
        """Squashed by tanh toward each bound that exists."""
        low, high = (with_leading_axes(jnp.isinf(bound), self.drive) for bound in self.team.unit_bounds)
        squashed = jnp.where(jnp.where(self.drive > 0, high, low), self.drive, jnp.tanh(self.drive))
        return within_bounds(self.team, squashed + noise) * with_leading_axes(
            jnp.asarray(self.team.real_dims), squashed
        )

    def action(self, gumbel: Array | float, noise: Array | float) -> Action:
        return Action(mask_illegal(self.logits + gumbel, self.legal).argmax(-1), self.vector(noise))

    def features(self, gumbel: Array, noise: Array | float, temperature: float) -> Array:
        """A sample's `action_features`. Each head is one-hot, with the gradient of a Gumbel-softmax."""
        scores = mask_illegal((self.logits + gumbel) / temperature, self.legal)
        soft = jax.nn.softmax(scores)
        heads = jax.nn.one_hot(scores.argmax(-1), self.team.choices) + (soft - jax.lax.stop_gradient(soft))
        flat = heads.reshape(*heads.shape[:-2], self.team.heads * self.team.choices)
        return jnp.concatenate([flat, self.vector(noise)], -1)

    def mean_square(self) -> Float[Array, "... agent"]:
        """Of the outputs that are not padding."""
        choices, dims = jnp.asarray(self.team.real_choices), jnp.asarray(self.team.real_dims)
        total = (self.logits**2 * with_leading_axes(choices, self.logits)).sum((-2, -1))
        total += (self.drive**2 * with_leading_axes(dims, self.drive)).sum(-1)
        return total / with_leading_axes(jnp.maximum(choices.sum((1, 2)) + dims.sum(1), 1), total)


class Situation(NamedTuple):
    """All that a critic reads but the team's own moves."""

    steps: TimeStep
    seen: tuple[Observation, ...]
    shared: Observation | None  # the state and the other teams' moves; None for local critics


class Critic(eqx.Module):
    """Q_i for every agent i.

    One network sums up each agent's observation and move. If centralised, another judges an agent's summary beside
    the sum of its team-mates', the state and the other teams' moves. So what is learned of one agent's moves holds for
    all in its role, and the cost is linear in the team's size. A side's first entries also add straight into Q.
    """

    summarise: TeamNetwork
    judge: TeamNetwork | None
    sides: tuple[int, ...] = eqx.field(static=True)  # by agent

    def __init__(
        self, team: Team, settings: LayerSettings, central: bool, key: PRNGKeyArray, encoder: EncoderFactory | None
    ) -> None:
        keys, width = jax.random.split(key), _SUMMARY_WIDTH if central else 1
        self.summarise = TeamNetwork(
            team, settings, keys[0], outputs=width, extra=team.action_size + 1, gain=0.3, encoder=encoder
        )
        self.sides = team.side_numbers
        self.judge = None
        if central:
            shared, rivals = team.state, team.rivals
            if shared and rivals:
                shared = dataclasses.replace(shared, size=shared.size + rivals.size * (rivals.action_size + 1))
            seen = ObservationSpec(2 * width)
            judges = Roster(tuple(dataclasses.replace(role, observation=seen) for role in team.roles))
            one_layer = settings_for_input(settings, seen).replace(hidden=settings.hidden[-1:])
            self.judge = TeamNetwork(judges, one_layer, keys[1], outputs=1, shared=shared, gain=0)

    def __call__(self, situation: Situation, own: Array, played: Array) -> Float[Array, "batch agent"]:
        """Each agent's value of its `own` move, while its team-mates make those that were `played`."""
        steps, seen, shared = situation

        def summaries(moves: Array) -> Array:
            return zero_unless(
                steps.alive, self.summarise.step(None, Inputs(seen, steps.first, steps.acting, moves))[1]
            )

        mine = summaries(own)
        if self.judge is None:
            return mine[..., 0]
        each = mine if played is own else summaries(played)
        mates, damping = each.sum(-2, keepdims=True) - each, max(each.shape[-2] - 1, 1) ** 0.5
        both = split_by_role(jnp.concatenate([mine, mates / damping], -1), seen)
        _, verdicts = self.judge.step(None, Inputs(both, steps.first, steps.acting, None, shared))
        sides = jax.nn.one_hot(jnp.asarray(self.sides), max(self.sides) + 1)
        allies = each[..., 0] @ sides @ sides.T - each[..., 0]
        return (mine + verdicts)[..., 0] + allies * min(1, _MOST_ALLIES / damping**2)


class Noise(NamedTuple):
    action: ActionNoise
    coins: Float[Array, " agent"]
    member: Float[Array, ""]


class NoisyPolicy(Policy):
    """Its memory, and its extras, are the member that plays the episode."""

    actor: Actor
    normaliser: TeamNormaliser
    sigma: Float[Array, ""]
    epsilon: Float[Array, ""]

    def initial_memory(self) -> Array:
        return jnp.zeros((), jnp.int32)

    def noise(self, key: PRNGKeyArray) -> Noise:
        action_key, uniform_key = jax.random.split(key)
        draws = jax.random.uniform(uniform_key, (self.actor.team.size + 1,))
        return Noise(ActionNoise.draw(self.actor.team, action_key), draws[1:], draws[0])

    def act(self, memory: Array, step: TimeStep, noise: Noise, mode: Mode) -> tuple[Array, Action, Array]:
        member = jnp.where(step.first, (noise.member * len(self.actor.members)).astype(jnp.int32), memory)
        step = with_roles_padded(self.actor.team, step)
        intent, (gumbel, normal) = self.actor(step, self.normaliser(step), member), noise.action
        action = intent.action(0.0, 0.0) if mode == "greedy" else intent.action(gumbel, self.sigma * normal)
        if mode == "explore":
            action = select(noise.coins < self.epsilon, noise.action.uniform(self.actor.team, step), action)
        return member, action, member

    def members(self) -> tuple[Policy, ...]:
        alone = (dataclasses.replace(self, actor=Actor((own,), self.actor.team)) for own in self.actor.members)
        return tuple(alone) if len(self.actor.members) > 1 else ()
