"""One Q-learner for IQL, VDN and QMIX, with the places where Weighted QMIX adds to it."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.algorithms.value_factorisation.utilities import EpsilonGreedy, Utilities
from covey.core.algorithm import Algorithm, Metrics, Policy, Tally
from covey.core.arrays import concatenate, index, masked_mean
from covey.core.env import blank_step
from covey.core.errors import InputError
from covey.core.settings import setting
from covey.core.steps import Observation, Progress, Rollout, RolloutShape, TimeStep
from covey.core.team import Team
from covey.nn.many_roles import with_roles_padded
from covey.nn.mixers import Mixer
from covey.nn.networks import Hidden
from covey.rl.action_values import EpsilonSettings, greedy, require_discrete, value_of
from covey.rl.exploration import TeamNoiseSettings
from covey.rl.memory import RecallSettings
from covey.rl.normalisers import StateNormaliser, TeamNormaliser
from covey.rl.optimisers import OptimiserSettings
from covey.rl.replay import Replay, ReplaySettings, for_replay, repeat
from covey.rl.returns import Transitions, agent_transitions, lambda_returns
from covey.rl.rewards import RewardAgreement, RewardScale, RewardSettings
from covey.rl.targets import TargetSettings

NOW, NEXT = slice(-1), slice(1, None)  # the rows from which, and to which, a sequence's transitions lead


class Rows(NamedTuple):
    """What replay keeps of a step."""

    steps: TimeStep
    choices: Int[Array, "... agent head"]
    previous: Array | None
    hidden: tuple[Hidden, ...]  # for each `Estimator`, as it was then; a sequence starts from its first row's


class Batch(NamedTuple):
    """Rows as [time, sequence, ...], with what the networks read."""

    rows: Rows
    seen: tuple[Observation, ...]
    state: Observation


class Estimator(NamedTuple):
    utilities: Utilities
    mixer: Mixer

    def score(self, batch: Batch, which: int) -> Float[Array, "time sequence agent head choice"]:
        """`which` is this estimator's place among the weights."""
        hidden, previous = jax.tree.map(
            lambda x: x.astype(jnp.float32), (batch.rows.hidden[which], batch.rows.previous)
        )
        return self.utilities(index(hidden, 0), batch.rows.steps, batch.seen, previous)[1]

    def mix(self, scores: Array, choices: Array, batch: Batch) -> Float[Array, "time sequence value"]:
        return self.mixer(value_of(scores, choices, batch.rows.steps), batch.state)


Weights = tuple[Estimator, ...]  # the first acts, and the last gives the targets


class State(NamedTuple):
    weights: Weights
    target: Weights
    optimiser: Any
    normaliser: TeamNormaliser
    reader: StateNormaliser
    scale: RewardScale
    agreement: RewardAgreement | None
    replay: Replay
    hidden: tuple[Hidden, ...]  # of the estimators that do not act, where the next rollout starts
    updates: Array  # since the target last moved
    credit: Array  # the fraction of an update that has been earned


class QLearner(
    EpsilonSettings,
    RewardSettings,
    TargetSettings,
    ReplaySettings,
    OptimiserSettings,
    RecallSettings,
    TeamNoiseSettings,
    Algorithm[State],
):
    per_agent: ClassVar[bool] = True  # whether its values are the agents' own, or the team's
    estimator_count: ClassVar[int] = 1
    learned = ("weights", "target", "reader", "scale/moments", "scale/largest")

    rollout_steps: int = 256
    lr_end: float = 0.1
    max_grad_norm: float = 10.0
    previous_action: bool = False
    td_lambda: float = setting(0.6, "λ of the targets, along a sequence: 0 for one-step targets.", low=0, high=1)
    cut_traces: bool = setting(
        True, "End a λ-trace at an action that is not greedy (Watkins), so exploring adds no bias."
    )
    sequence_length: int = setting(8, "Steps in a row in each sample; 1 trains on single transitions.", low=1)
    reward_clip: float = setting(0.0, "Learn from rewards cut off at ± this, in their own units; 0 for none.", low=0)
    double_q: bool = setting(True, "Let the online network, not the target, choose the next action.")

    @abstractmethod
    def mixer(self, team: Team, key: PRNGKeyArray) -> Mixer: ...

    def estimators(self, team: Team, key: PRNGKeyArray) -> Weights:
        utilities_key, mixer_key = jax.random.split(key)
        return (Estimator(Utilities(team, self, utilities_key, self.encoder), self.mixer(team, mixer_key)),)

    def transitions(self, steps: TimeStep) -> Transitions:
        """With a last axis to match the mixer's."""
        return agent_transitions(steps)

    def fitted(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        require_discrete(self.name, team)
        if self.recurrent and self.sequence_length == 1:
            raise InputError("Memory cannot be learned from single transitions. Raise --algo.sequence-length.")
        if self.batch_steps < self.sequence_length:
            raise InputError(
                f"A batch must hold a sequence. Raise --algo.batch-steps to {self.sequence_length} or more."
            )
        return self.with_replay_settled(self._row_shapes(team), shape, self.sequence_length, steps, memory)

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        return [self.replay_note(self._row_shapes(team), shape)]

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> State:
        weights = self.estimators(team, key)
        return State(
            weights=weights,
            target=weights,
            optimiser=self.start_optimiser(weights),
            normaliser=TeamNormaliser.start(team, self.normalise_observations),
            reader=StateNormaliser.start(team.state if self.reads_state() else None, self.normalise_observations),
            scale=RewardScale.start((shape.envs, team.size if self.per_agent else 1)),
            agreement=None if self.per_agent else RewardAgreement.start(team.size),
            replay=Replay.empty(self._row_shapes(team), self.replay_steps, shape),
            hidden=tuple(estimator.utilities.network.initial_hidden((shape.envs,)) for estimator in weights[1:]),
            updates=jnp.zeros((), jnp.int32),
            credit=jnp.zeros(()),
        )

    def policy(self, state: State, progress: Progress) -> Policy:
        schedules = self.epsilon_at(progress), self.softness(progress)
        return self.with_team_noise(
            EpsilonGreedy(state.weights[0].utilities, state.normaliser, *schedules, self.recall())
        )

    def softness(self, progress: Progress) -> Array | None:
        """The temperature, if it explores by a softmax."""
        return None

    def bootstrap(self, target: Weights, following: Batch, chooser: Array, best: Array, progress: Progress) -> Array:
        """Q⁻(s′, û′). `best` is û′, by the scores in `chooser`."""
        return target[-1].mix(target[-1].score(following, -1), best, following)

    def update(
        self, state: State, rollout: Rollout, policies: Mapping[str, Policy], progress: Progress, key: PRNGKeyArray
    ) -> tuple[State, Metrics]:
        own, limit = state.weights[0].utilities.team.view_rollout(rollout), self.reward_clip
        if limit:
            own = own._replace(steps=own.steps._replace(reward=own.steps.reward.clip(-limit, limit)))
        state = self._remember(state, own)
        taken, ready = (~rollout.steps.last[:-1]).sum(), state.replay.filled > self.sequence_length
        due, credit = self.updates_due(state.credit, taken, ready, progress)
        lr = self.learning_rate(progress)

        def descend(i: Array, weights: Weights, target: Weights, optimiser: Any) -> tuple[Any, Metrics]:
            sequences = self.batch_steps // self.sequence_length
            batch = self.read(state, state.replay.sample(jax.random.fold_in(key, i), sequences, self.sequence_length))
            gradients, metrics = jax.grad(self._loss, has_aux=True)(
                weights, target, batch, self.reward_unit(state.scale), progress
            )
            weights, optimiser, norm = self.descend(weights, optimiser, gradients, lr)
            target = self.follow(target, weights, state.updates + i + 1)
            return (weights, target, optimiser), metrics | {"grad_norm": norm}

        (weights, target, optimiser), metrics = repeat(descend, due, (state.weights, state.target, state.optimiser))
        updates = (state.updates + due) % self.target_every
        state = state._replace(weights=weights, target=target, optimiser=optimiser, updates=updates, credit=credit)
        if (temperature := self.softness(progress)) is not None:
            metrics["temperature"] = temperature
        return state, metrics | {"epsilon": self.epsilon_at(progress), "lr": lr, "updates_per_step": Tally(due, taken)}

    def read(self, state: State, rows: Rows) -> Batch:
        seen = state.normaliser(rows.steps)
        return Batch(rows, seen, state.reader(rows.steps, seen))

    def _loss(
        self, weights: Weights, target: Weights, batch: Batch, scale: Array, progress: Progress
    ) -> tuple[Array, Metrics]:
        """(Q(s, u) − y)², with y = r + γ·Q⁻(s′, û′) or its TD(λ) form, and û each agent's own best choice."""
        online, now, following = weights[0], index(batch, NOW), index(batch, NEXT)
        if self.sequence_length == 1:  # apart, so that no gradient is computed for the second row
            scores = concatenate([online.score(now, 0), jax.lax.stop_gradient(online).score(following, 0)])
        else:
            scores = online.score(batch, 0)
        chooser = scores[NEXT] if self.double_q else target[0].score(following, 0)
        best = greedy(online.utilities.team, chooser, following.rows.steps)
        ahead = self.bootstrap(target, following, chooser, best, progress)

        valid, rewards, continues = self.transitions(batch.rows.steps)
        bootstrap = jnp.concatenate([jnp.zeros_like(ahead[:1]), ahead])
        followed = (best == following.rows.choices).all(-1)
        followed = followed if self.per_agent else followed.all(-1, keepdims=True)
        traces = self.td_lambda * (followed | (not self.cut_traces))
        returns = lambda_returns(Transitions(valid, rewards / scale, continues), bootstrap, self.gamma, traces)
        returns = jax.lax.stop_gradient(returns)
        values = online.mix(scores[NOW], now.rows.choices, now)
        loss, metrics = self.regression(weights, target, now, scores[NOW], values, returns, valid)
        return loss, metrics | {"q_total": scale * masked_mean(values, valid)}

    def regression(
        self,
        weights: Weights,
        target: Weights,
        batch: Batch,
        scores: Array,
        values: Array,
        returns: Array,
        valid: Array,
    ) -> tuple[Array, Metrics]:
        loss = masked_mean((values - returns) ** 2, valid)
        return loss, {"td_loss": loss}

    def _remember(self, state: State, rollout: Rollout) -> State:
        team = state.weights[0].utilities.team
        steps, memory = index(with_roles_padded(team, rollout.steps), NOW), rollout.extras[team.name]
        seen = state.normaliser(steps)
        pairs = zip(state.weights[1:], state.hidden, strict=True)
        unrolled = tuple(estimator.utilities(hidden, steps, seen, memory.previous)[0] for estimator, hidden in pairs)
        choices = rollout.actions.discrete * steps.acting[..., None]
        return state._replace(
            replay=state.replay.add(
                Rows(
                    for_replay(team, steps, self.reads_state()),
                    choices,
                    memory.previous,
                    (memory.hidden, *index(unrolled, NOW)),
                )
            ),
            hidden=index(unrolled, -1),
            normaliser=state.normaliser.update(steps),
            reader=state.reader.update(steps),
            scale=state.scale.update(self.transitions(rollout.steps), self.gamma),
        )

    def _row_shapes(self, team: Team) -> Rows:
        def row() -> Rows:
            previous = jnp.zeros((team.size, size), jnp.float16) if (size := self.recall().size(team)) else None
            hidden = jnp.zeros((team.size, self.hidden[-1]), jnp.float16) if self.recurrent else None
            choices = jnp.zeros((team.size, team.heads), jnp.int32)
            step = for_replay(team, team.view(blank_step(team.env)), self.reads_state())
            return Rows(step, choices, previous, (hidden,) * self.estimator_count)

        shapes: Rows = jax.eval_shape(row)
        return shapes
