"""One off-policy actor-critic, with local or centralised critics."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.algorithms.ddpg.networks import Actor, Critic, NoisyPolicy, Situation, as_moves
from covey.core.algorithm import Algorithm, Metrics, Policy, Tally
from covey.core.arrays import index, masked_mean, split_key
from covey.core.env import blank_action, blank_step
from covey.core.limits import MOST_COPIES, MOST_COUNTED
from covey.core.settings import setting
from covey.core.steps import Progress, Rollout, RolloutShape, TimeStep
from covey.core.team import Team
from covey.nn.distributions import ActionNoise, action_features
from covey.nn.networks import LayerSettings
from covey.rl.normalisers import StateNormaliser, TeamNormaliser
from covey.rl.optimisers import OptimiserSettings, linear_schedule
from covey.rl.replay import Replay, ReplaySettings, for_replay, repeat
from covey.rl.returns import Transitions, agent_transitions
from covey.rl.rewards import RewardScale, RewardSettings
from covey.rl.targets import TargetSettings

_NOISE_LIMIT = 2.5  # on target actions, in standard deviations
_KNEE = 0.01  # below which a root value is linear


class Rows(NamedTuple):
    """What replay keeps of a step."""

    steps: TimeStep
    moves: Float[Array, "... agent move"]
    rival_moves: Float[Array, "... rival*move"] | None
    member: Int[Array, "..."]


class Batch(NamedTuple):
    now: Situation
    following: Situation
    moves: Float[Array, "batch agent move"]
    member: Int[Array, " batch"]
    outcome: Transitions  # with scaled rewards


class Weights(NamedTuple):
    actor: Actor
    critics: tuple[Critic, ...]


class State(NamedTuple):
    weights: Weights
    target: Weights
    optimisers: tuple[Any, Any]
    normaliser: TeamNormaliser
    reader: StateNormaliser
    scale: RewardScale
    replay: Replay
    updates: Array  # since the actor and the target last moved together
    credit: Array  # the fraction of an update that has been earned


class DDPG(RewardSettings, TargetSettings, ReplaySettings, OptimiserSettings, LayerSettings, Algorithm[State]):
    learned = ("weights", "target", "reader", "scale/moments", "scale/largest")

    rollout_steps: int = 256
    lr_end: float = 0.1
    target_every: int = 1
    tau: float = 0.02
    lr: float = setting(1e-3, "The actor's learning rate at the start.", above=0)
    critic_lr: float = setting(2e-3, "The critic's learning rate at the start.", above=0)
    ensemble: int = setting(
        1, "Policies in the team's ensemble, of which one is drawn for each episode.", low=1, high=MOST_COPIES
    )
    root_values: bool = setting(False, "Have critics learn the signed square root of a value: it is finer near 0.")
    twin_critics: bool = setting(False, "Train two critics, and take targets from the lower.")
    actor_every: int = setting(1, "Updates of the critic for each of the actor.", low=1, high=MOST_COUNTED)
    target_noise: float = setting(0.0, "The standard deviation of the noise on continuous target actions.", low=0)
    logit_penalty: float = setting(1e-3, "The weight of the actor's squared outputs, which keeps them small.", low=0)
    temperature: float = setting(1.0, "Of the Gumbel-softmax that gives discrete actions a gradient.", above=0)
    noise: float = setting(0.4, "The first standard deviation of continuous exploration; the bounds are ±1.", low=0)
    epsilon: float = setting(
        0.2, "The first chance of a random action after the warm-up, which is all random.", low=0, high=1
    )
    exploration_end: float = setting(0.2, "The last noise and epsilon, as a share of the first.", low=0, high=1)
    exploration_over: float = setting(0.8, "The share of the run over which they fall.", above=0)

    def fitted(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        return self.with_replay_settled(self._row_shapes(team), shape, 1, steps, memory)

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        return [self.replay_note(self._row_shapes(team), shape)]

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> State:
        actor_key, *critic_keys = split_key(key, 2 + self.twin_critics)
        weights = Weights(
            Actor.build(team, self, self.ensemble, actor_key, self.encoder),
            tuple(Critic(team, self, self.reads_state(), own_key, self.encoder) for own_key in critic_keys),
        )
        return State(
            weights=weights,
            target=weights,
            optimisers=(self.start_optimiser(weights.actor), self.start_optimiser(weights.critics)),
            normaliser=TeamNormaliser.start(team, self.normalise_observations),
            reader=StateNormaliser.start(team.state if self.reads_state() else None, self.normalise_observations),
            scale=RewardScale.start((shape.envs, team.size)),
            replay=Replay.empty(self._row_shapes(team), self.replay_steps, shape),
            updates=jnp.zeros((), jnp.int32),
            credit=jnp.zeros(()),
        )

    def policy(self, state: State, progress: Progress) -> NoisyPolicy:
        share = linear_schedule(1, self.exploration_end, progress, self.exploration_over)
        epsilon = jnp.where(progress.steps < float(self.warmup_steps), 1, self.epsilon * share)
        return NoisyPolicy(state.weights.actor, state.normaliser, self.noise * share, epsilon)

    def update(
        self, state: State, rollout: Rollout, policies: Mapping[str, Policy], progress: Progress, key: PRNGKeyArray
    ) -> tuple[State, Metrics]:
        state, team = self._remember(state, rollout), state.weights.actor.team
        taken = (~rollout.steps.last[:-1]).sum()
        due, credit = self.updates_due(state.credit, taken, state.replay.filled > 1, progress)
        lr = self.learning_rate(progress)

        def learn(i: Array, weights: Weights, target: Weights, optimisers: tuple[Any, Any]) -> tuple[Any, Metrics]:
            count, (sample_key, noise_key) = state.updates + i + 1, jax.random.split(jax.random.fold_in(key, i))
            batch = self.read(state, state.replay.sample(sample_key, self.batch_steps, 1))
            noise = ActionNoise.draw(team, noise_key, (2, self.batch_steps))
            returns = self.targets(target, batch, index(noise, 0))
            (loss, value), gradients = jax.value_and_grad(self.critic_loss, has_aux=True)(
                weights.critics, batch, returns
            )
            critic_lr = lr * self.critic_lr / self.lr
            critics, critic_optimiser, norm = self.descend(weights.critics, optimisers[1], gradients, critic_lr)

            def improve() -> tuple[Actor, Any, Array, Array]:
                loss, gradients = jax.value_and_grad(self.actor_loss)(weights.actor, critics[0], batch, noise.gumbel[1])
                return *self.descend(weights.actor, optimisers[0], gradients, lr), loss

            turn = count % self.actor_every == 0
            wait = (weights.actor, optimisers[0], jnp.zeros(()), jnp.zeros(()))
            actor, actor_optimiser, actor_norm, actor_loss = jax.lax.cond(turn, improve, lambda: wait)
            weights, turns = Weights(actor, critics), turn.astype(jnp.int32)
            return (weights, self.follow(target, weights, count), (actor_optimiser, critic_optimiser)), {
                "critic_loss": loss,
                "critic_grad_norm": norm,
                "actor_loss": Tally(actor_loss, turns),
                "actor_grad_norm": Tally(actor_norm, turns),
                "value": value * self.reward_unit(state.scale),
            }

        (weights, target, optimisers), metrics = repeat(learn, due, (state.weights, state.target, state.optimisers))
        updates = (state.updates + due) % (self.target_every * self.actor_every)
        state = state._replace(weights=weights, target=target, optimisers=optimisers, updates=updates, credit=credit)
        acting = self.policy(state, progress)
        schedules: Metrics = {"lr": lr, "epsilon": acting.epsilon, "noise": acting.sigma}
        return state, metrics | schedules | {"updates_per_step": Tally(due, taken)}

    def targets(self, target: Weights, batch: Batch, noise: ActionNoise) -> Float[Array, "batch agent"]:
        """y_i = r_i + γ·(1 − d_i)·Q_i⁻(x′, μ_1⁻(o_1′), …, μ_N⁻(o_N′)). Other teams' next moves are those recorded."""
        steps, seen, _ = batch.following
        smoothing = self.target_noise * noise.normal.clip(-_NOISE_LIMIT, _NOISE_LIMIT)
        features = target.actor(steps, seen, batch.member).features(noise.gumbel, smoothing, self.temperature)
        moves = as_moves(features, steps.acting)
        ahead = jnp.stack([critic(batch.following, moves, moves) for critic in target.critics]).min(0)
        returns = batch.outcome.rewards + self.gamma * jnp.where(batch.outcome.continues, self.expand(ahead), 0)
        return jnp.sign(returns) * (jnp.sqrt(jnp.abs(returns) + _KNEE**2) - _KNEE) if self.root_values else returns

    def expand(self, outputs: Array) -> Array:
        """A critic's outputs as values."""
        return outputs * (jnp.abs(outputs) + 2 * _KNEE) if self.root_values else outputs

    def critic_loss(self, critics: tuple[Critic, ...], batch: Batch, returns: Array) -> tuple[Array, Array]:
        """(Q_i(x, a_1, …, a_N) − y_i)², and the mean value."""
        values, valid = [critic(batch.now, batch.moves, batch.moves) for critic in critics], batch.outcome.valid
        return masked_mean(jnp.square(jnp.stack(values) - returns[None]).sum(0), valid), masked_mean(
            self.expand(values[0]), valid
        )

    def actor_loss(self, actor: Actor, critic: Critic, batch: Batch, gumbel: Array) -> Array:
        """−Q_i(x, a_1, …, μ_i(o_i), …, a_N) + c·mean(outputs²). A member gets a gradient from its own steps alone."""
        steps, seen, _ = batch.now
        intent = actor(steps, seen, batch.member)
        values = critic(batch.now, as_moves(intent.features(gumbel, 0.0, self.temperature), steps.acting), batch.moves)
        return masked_mean(self.logit_penalty * intent.mean_square() - values, batch.outcome.valid & steps.acting)

    def read(self, state: State, rows: Rows) -> Batch:
        """From pairs of rows, as [2, batch, ...]."""
        seen, shared = state.normaliser(rows.steps), None
        if rows.steps.state is not None:
            shared = state.reader(rows.steps, seen)
            if rows.rival_moves is not None:
                shared = shared._replace(vector=jnp.concatenate([shared.vector, rows.rival_moves], -1))
        situations, outcome = Situation(rows.steps, seen, shared), index(agent_transitions(rows.steps), 0)
        outcome = outcome._replace(rewards=outcome.rewards / self.reward_unit(state.scale))
        return Batch(index(situations, 0), index(situations, 1), rows.moves[0], rows.member[0], outcome)

    def _remember(self, state: State, rollout: Rollout) -> State:
        team = state.weights.actor.team
        rows = self._rows(team, rollout._replace(steps=index(rollout.steps, slice(-1))))
        return state._replace(
            replay=state.replay.add(rows),
            normaliser=state.normaliser.update(rows.steps),
            reader=state.reader.update(rows.steps),
            scale=state.scale.update(agent_transitions(team.view(rollout.steps)), self.gamma),
        )

    def _rows(self, team: Team, played: Rollout) -> Rows:
        """`played` has as many steps as actions."""

        def moves_of(players: Team) -> Array:
            steps, actions, _ = players.view_rollout(played)
            return as_moves(action_features(players, actions), steps.acting)

        steps, rivals = for_replay(team, team.view(played.steps), self.reads_state()), team.rivals
        rival_moves = moves_of(rivals).reshape(*steps.first.shape, -1) if rivals and self.reads_state() else None
        return Rows(steps, moves_of(team), rival_moves, played.extras[team.name])

    def _row_shapes(self, team: Team) -> Rows:
        def row() -> Rows:
            return self._rows(team, Rollout(blank_step(team.env), blank_action(team.env), {team.name: jnp.int32(0)}))

        shapes: Rows = jax.eval_shape(row)
        return shapes
