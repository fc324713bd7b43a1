"""One learner for PPO and advantage actor-critic, with local or centralised critics."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from covey.algorithms.actor_critic.experience import Experience, Lending, Sequences, cut, deal
from covey.algorithms.actor_critic.networks import Actor, ActorPolicy, Critic, CriticInput, Extras
from covey.core.algorithm import Algorithm, Metrics, Policy
from covey.core.arrays import index, masked_mean, zero_unless
from covey.core.env import blank_action, blank_step
from covey.core.errors import InputError
from covey.core.settings import setting
from covey.core.steps import Progress, Rollout, RolloutShape
from covey.core.team import Team
from covey.nn.many_roles import with_roles_padded
from covey.nn.networks import Hidden
from covey.rl.exploration import TeamNoiseSettings
from covey.rl.memory import RecallSettings
from covey.rl.normalisers import RoleMoments, StateNormaliser, TeamNormaliser
from covey.rl.optimisers import OptimiserSettings, linear_schedule
from covey.rl.returns import agent_transitions, lambda_returns, team_transitions

_HUBER_DELTA = 10.0
_RETURN_DECAY = 0.99  # the returns' moments follow the last hundred or so rollouts


class Weights(NamedTuple):
    actor: Actor
    critic: Critic


class State(NamedTuple):
    weights: Weights
    optimisers: tuple[Any, Any]
    normaliser: TeamNormaliser
    reader: StateNormaliser
    returns: RoleMoments
    hidden: tuple[Hidden, Hidden]  # the actor's and the critic's, where the next rollout starts
    window: Sequences | None  # the last few rollouts, newest first
    rollouts: Array  # how many of those there are so far


class ActorCritic(TeamNoiseSettings, OptimiserSettings, RecallSettings, Algorithm[State]):
    learned = ("weights", "reader", "returns")
    std_pace: ClassVar[float] = 1.0  # a factor on the learning rate of continuous actions' log standard deviation

    lr: float = 2e-3
    gamma: float = setting(0.99, "The discount γ; by default lower if hosted episodes are short.", low=0, high=1)
    gae_lambda: float = setting(0.8, "λ of the advantage estimate: 0 for one-step, 1 for whole returns.", low=0, high=1)
    epochs: int = setting(4, "Passes over each rollout.", low=1, high=100_000)
    minibatches: int = setting(4, "Gradient steps in each pass.", low=1)
    clip: float = setting(0.2, "PPO's ε, the limit on the probability ratio; 0 for a plain policy gradient.", low=0)
    value_clip: float = setting(0.0, "The limit on a normalised value's change within a rollout; 0 for none.", low=0)
    value_coef: float = setting(1.0, "The critic's weight, as a factor on its learning rate.", above=0)
    entropy_coef: float = setting(0.01, "The weight of the entropy bonus at the start.", low=0)
    entropy_end: float = setting(0.0, "The last entropy weight, as a share of the first.", low=0)
    initial_std: float = setting(
        0.6, "Continuous actions' first standard deviation; the bounds are at ±1.", low=0.01, high=5
    )
    normalise_values: bool = setting(True, "Train the critic on returns standardised by their running moments.")
    normalise_advantages: bool = setting(True, "Standardise each rollout's advantages, role by role.")
    share_rewards: bool = setting(False, "Train every agent on the team's mean reward, which goes on after it dies.")
    sequence_length: int = setting(16, "Steps of backpropagation through time, when recurrent.", low=1)
    window: int = setting(1, "Rollouts that are kept for reuse, the newest among them.", low=1, high=100_000)
    window_draws: int = setting(
        1, "Older rollouts, drawn from the window, that join the newest in each pass.", low=1, high=100_000
    )

    def critic_input(self) -> CriticInput:
        return "own"

    def borrowing(self) -> float:
        """The weight of other agents' experience."""
        return 0.0

    def reads_state(self) -> bool:
        return self.critic_input() != "own"

    def fitted(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        sequences = -(-shape.length // self._length(shape.length)) * shape.envs
        if self.minibatches > sequences:
            raise InputError(
                f"A rollout gives {sequences} sequences, too few for {self.minibatches} minibatches. "
                "Lower --algo.minibatches, or raise --algo.rollout-steps."
            )
        return self

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> State:
        actor_key, critic_key = jax.random.split(key)
        extra = self.recall().size(team)
        actor = Actor(team, self, actor_key, extra, self.initial_std, self.encoder)
        critic = Critic(team, self, critic_key, self.critic_input(), extra * self.recall().mean, self.encoder)
        batch = (shape.envs * self._lending(team).copies,)
        state = State(
            weights=Weights(actor, critic),
            optimisers=(self.start_optimiser(actor), self.start_optimiser(critic)),
            normaliser=TeamNormaliser.start(team, self.normalise_observations),
            reader=StateNormaliser.start(team.state if self.reads_state() else None, self.normalise_observations),
            returns=RoleMoments.start(team),
            hidden=(actor.network.initial_hidden(batch), critic.network.initial_hidden(batch)),
            window=None,
            rollouts=jnp.zeros((), jnp.int32),
        )
        return state._replace(window=self._empty_window(state, team, shape)) if self.window > 1 else state

    def policy(self, state: State, progress: Progress) -> Policy:
        return self.with_team_noise(ActorPolicy(state.weights.actor, state.normaliser, self.recall()))

    def update(
        self, state: State, rollout: Rollout, policies: Mapping[str, Policy], progress: Progress, key: PRNGKeyArray
    ) -> tuple[State, Metrics]:
        team = state.weights.actor.team
        rollout = team.view_rollout(rollout)
        rollout = rollout._replace(steps=with_roles_padded(team, rollout.steps))
        state, fresh = self._estimate(state, rollout)
        if state.window is not None:
            window = jax.tree.map(lambda new, old: jnp.concatenate([new[None], old[:-1]]), fresh, state.window)
            state = state._replace(window=window, rollouts=jnp.minimum(state.rollouts + 1, self.window))
        pool, minibatches = self._minibatches(state, fresh, key)
        lr = self.learning_rate(progress)
        entropy_coef = self.entropy_coef * linear_schedule(1, self.entropy_end, progress)

        def descend(carry: tuple[Weights, Any], picks: Array) -> tuple[tuple[Weights, Any], Metrics]:
            weights, optimisers = carry
            gradients, metrics = jax.grad(self._loss, has_aux=True)(weights, state, index(pool, picks), entropy_coef)
            actor, actor_optimiser, actor_norm = self.descend(weights.actor, optimisers[0], gradients.actor, lr)
            actor = actor.with_std_hastened(weights.actor, self.std_pace)
            critic, critic_optimiser, critic_norm = self.descend(
                weights.critic, optimisers[1], gradients.critic, self.value_coef * lr
            )
            metrics |= {"actor_grad_norm": actor_norm, "critic_grad_norm": critic_norm}
            return (Weights(actor, critic), (actor_optimiser, critic_optimiser)), metrics

        (weights, optimisers), metrics = jax.lax.scan(descend, (state.weights, state.optimisers), minibatches)
        # Last, so that the loss read the observations exactly as the acting policy did.
        normaliser, reader = state.normaliser.update(rollout.steps), state.reader.update(rollout.steps)
        state = state._replace(weights=weights, optimisers=optimisers, normaliser=normaliser, reader=reader)
        return state, jax.tree.map(jnp.mean, metrics) | {"lr": lr}

    def _loss(self, weights: Weights, state: State, batch: Sequences, entropy_coef: Array) -> tuple[Array, Metrics]:
        """−min(ρA, clip(ρ)A) − c·entropy + Huber(R − V), with ρ = π / π_behaviour.

        Unclipped, the gradient of ρA is ρ·A·∇log π: the policy gradient on an agent's own fresh data, where ρ is 1,
        and SEAC's importance-weighted one on borrowed data.
        """
        rows: Experience = jax.tree.map(lambda array: array.swapaxes(0, 1), batch.rows)
        seen = state.normaliser(rows.steps)
        _, distribution = weights.actor(batch.actor_hidden, rows.steps, seen, rows.extras.previous)
        recalled = rows.extras.previous if self.recall().mean else None
        _, outputs = weights.critic(batch.critic_hidden, rows.steps, seen, state.reader, recalled)

        weight = rows.own + self.borrowing() * rows.borrowed
        acted = rows.own & rows.steps.acting
        log_ratio = jnp.where(rows.steps.acting, distribution.log_prob(rows.actions) - rows.extras.log_prob, 0)
        ratio = jnp.exp(log_ratio.clip(max=20))
        gain = ratio * rows.advantages
        if self.clip:
            gain = jnp.minimum(gain, ratio.clip(1 - self.clip, 1 + self.clip) * rows.advantages)
        actor_loss = -(weight * rows.steps.acting * gain).sum() / jnp.maximum(acted.sum(), 1)
        entropy = masked_mean(distribution.entropy(), acted)

        targets = state.returns.normalise(weights.actor.team, rows.returns)
        error = optax.huber_loss(outputs, targets, delta=_HUBER_DELTA)
        if self.value_clip:
            clipped = rows.outputs + (outputs - rows.outputs).clip(-self.value_clip, self.value_clip)
            error = jnp.maximum(error, optax.huber_loss(clipped, targets, delta=_HUBER_DELTA))
        importance = jnp.where(rows.borrowed, jax.lax.stop_gradient(ratio), 1)
        critic_loss = (weight * importance * error).sum() / jnp.maximum(rows.own.sum(), 1)

        return actor_loss - entropy_coef * entropy + critic_loss, {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
            "kl": masked_mean(ratio - 1 - log_ratio, acted),
            "value": masked_mean(state.returns.restore(weights.actor.team, outputs), rows.own),
        }

    def _estimate(self, state: State, rollout: Rollout) -> tuple[State, Sequences]:
        """Fix the returns and advantages of the team's own view of a rollout."""
        actor, critic = state.weights
        team, lending = actor.team, self._lending(actor.team)
        length, envs = rollout.actions.discrete.shape[:2]
        steps = lending.steps(rollout.steps)
        actions, extras = lending.by_agent((rollout.actions, rollout.extras[team.name]))
        seen = state.normaliser(steps)
        acted_on, seen_before = index((steps, seen), slice(-1))
        actor_hidden, _ = actor(state.hidden[0], acted_on, seen_before, extras.previous)
        critic_hidden, outputs = critic(state.hidden[1], steps, seen, state.reader, self._recalled(team, rollout))
        values = state.returns.restore(team, outputs)

        transitions = agent_transitions(rollout.steps)
        if self.share_rewards:
            transitions = jax.tree.map(lambda x: x[..., None].repeat(team.size, -1), team_transitions(rollout.steps))
        returns = lambda_returns(transitions, values[:, :envs], self.gamma, self.gae_lambda)
        moments = state.returns
        if self.normalise_values:
            moments = moments.update(team, returns, transitions.valid, _RETURN_DECAY)

        returns = lending.by_agent(returns)
        own, borrowed = lending.owners(transitions.valid)
        if self.normalise_advantages:
            advantages = returns - values[:-1]
            batch = RoleMoments.start(team).update(team, advantages, (own | borrowed) & acted_on.acting)
            advantages = batch.normalise(team, advantages)
        else:
            advantages = moments.normalise(team, returns) - moments.normalise(team, values[:-1])
        experience = Experience(acted_on, actions, extras, outputs[:-1], returns, advantages, own, borrowed)
        hidden = (actor_hidden, critic_hidden)
        state = state._replace(returns=moments, hidden=index(hidden, length))
        return state, cut(experience, hidden, self._length(length))

    def _recalled(self, team: Team, rollout: Rollout) -> Array | None:
        """A critic reads what the actor recalls if that has the mean action, also on the row after the last action."""
        if not self.recall().mean:
            return None
        previous, before = rollout.extras[team.name].previous, index(rollout.steps, -2)
        final = jax.vmap(functools.partial(self.recall().after, team))(before, previous[-1], index(rollout.actions, -1))
        return jnp.concatenate([previous, zero_unless(~before.last, final)[None]])

    def _minibatches(self, state: State, fresh: Sequences, key: PRNGKeyArray) -> tuple[Sequences, Array]:
        """The sequences to train on, and a row of indices into them for each gradient step."""
        count, (deal_key, draw_key) = len(fresh.rows.own), jax.random.split(key)
        picks = jnp.broadcast_to(jnp.arange(count), (self.epochs, count))
        if state.window is not None:
            older = jax.random.randint(draw_key, (self.epochs, self.window_draws), 1, state.rollouts) % state.rollouts
            picks = (count * jnp.pad(older, ((0, 0), (1, 0)))[..., None] + picks[:, None]).reshape(self.epochs, -1)
        picks = deal(picks, self.minibatches, deal_key)
        if state.window is None:
            return fresh, picks
        return jax.tree.map(lambda array: array.reshape(self.window * count, *array.shape[2:]), state.window), picks

    def _empty_window(self, state: State, team: Team, shape: RolloutShape) -> Sequences:
        def example() -> Sequences:
            batch, size = (*shape, team.size), self.recall().size(team)
            extras = Extras(jnp.zeros(batch), jnp.zeros((*batch, size)) if size else None)
            steps = with_roles_padded(team, team.view(blank_step(team.env, (shape.length + 1, shape.envs))))
            return self._estimate(state, Rollout(steps, blank_action(team, shape), {team.name: extras}))[1]

        window: Sequences = jax.tree.map(lambda x: jnp.zeros((self.window, *x.shape), x.dtype), jax.eval_shape(example))
        return window

    def _length(self, rows: int) -> int:
        """The rows in a sequence: as even a cut of the rollout as `sequence_length` allows."""
        return -(-rows // -(-rows // self.sequence_length)) if self.recurrent else 1

    def _lending(self, team: Team) -> Lending:
        return Lending(team, max(len(role.agents) for role in team.roles) if self.borrowing() else 1)
