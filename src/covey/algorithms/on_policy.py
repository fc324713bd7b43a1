"""The on-policy driver: fix a rollout's targets once, and then take gradient steps on minibatches of it."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.algorithms.architecture import adapt_architecture, has_own_network
from covey.algorithms.learner import Learner, Trainable, trainable, with_trainable
from covey.core.algorithm import Metrics, Policy, Tally
from covey.core.errors import InputError
from covey.core.settings import fixed, setting
from covey.core.steps import Progress, Rollout, RolloutShape
from covey.core.team import Team
from covey.rl.batch import Batch
from covey.rl.minibatches import chunk, even_length, minibatch_indices
from covey.rl.state import LearnerState


class OnPolicy(Learner):
    """The base of a method that learns from each rollout as it arrives.

    A method defines `networks`, `policy`, `prepare` and `objectives`. The driver normalises the observations, keeps
    track of recurrent states, cuts the rollout into sequences, and takes `epochs` × `minibatches` gradient steps. It
    has no target network unless the method gives `target_every` a default.
    """

    # A rollout's last step is also the first of the next. This says whether the normalisers count it both times.
    _normalises_last_step: ClassVar[bool] = True

    target_every: int = fixed(0)
    tau: float = fixed(1.0)
    epochs: int = setting(4, "Passes over each rollout.", low=1, high=100_000)
    minibatches: int = setting(4, "Gradient steps in each pass.", low=1)
    sequence_length: int = setting(16, "Steps of backpropagation through time, when recurrent.", low=1)
    window: int = setting(1, "Rollouts that are kept for reuse, the newest among them.", low=1, high=100_000)
    window_draws: int = setting(
        1, "Older rollouts, drawn from the window, that join the newest in each pass.", low=1, high=100_000
    )

    @abstractmethod
    def prepare(self, state: LearnerState, batch: Batch) -> tuple[Batch, Any]:
        """Work out what stays fixed while a rollout is trained on, such as returns and advantages.

        `batch` is the whole rollout, with the step after its last action. Give back the rows to train on, usually as
        `batch.now.replace(targets=...)`, and the method's new `statistics`, or None if it keeps none.
        """

    def initial_statistics(self, weights: Any, team: Team, shape: RolloutShape) -> Any:
        """Any tree of arrays that `prepare` carries from one rollout to the next. By default there is none."""
        return None

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        self._require_suitable(team, shape)
        self._require_enough_sequences(shape, self.recurrent)
        return adapt_architecture(self, team)

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> LearnerState:
        state = self._initial_state(team, shape, key)
        statistics = self.initial_statistics(state.weights, team, shape)
        state = state.replace(
            statistics=statistics, window_filled=None if self.window == 1 else jnp.zeros((), jnp.int32)
        )
        if self.window == 1:
            return state
        start = Progress(jnp.zeros(()), jnp.ones(()))
        sequences = jax.eval_shape(lambda: self._sequences(state, self._blank_rollout(state, shape), start, key)[1])
        return state.replace(window=jax.tree.map(lambda x: jnp.zeros((self.window, *x.shape), x.dtype), sequences))

    def update(
        self,
        state: LearnerState,
        rollout: Rollout,
        policies: Mapping[str, Policy],
        progress: Progress,
        key: PRNGKeyArray,
    ) -> tuple[LearnerState, Metrics]:
        # The method has the key to itself unless the driver needs it for minibatches.
        method_key = jax.random.fold_in(key, 2) if self.minibatches > 1 or self.window > 1 else key
        state, sequences, prepared, whole, metrics = self._sequences(state, rollout, progress, method_key)
        state, sequences, indices = self._minibatches(state, sequences, key)

        def step(trained: Trainable, numbered: tuple[Array, Array]) -> tuple[Trainable, Metrics]:
            number, chosen = numbered
            batch = jax.tree.map(lambda array: array[chosen].swapaxes(0, 1), sequences)
            batch = self._normalised(state, batch).replace(
                statistics=prepared.statistics, progress=progress, key=jax.random.fold_in(key, 3 + number)
            )
            return self._gradient_step(trained, batch)

        trained, by_step = jax.lax.scan(step, trainable(state), (jnp.arange(len(indices)), indices))
        for name, values in by_step.items():
            metrics[name] = jax.tree.map(jnp.sum, values) if isinstance(values, Tally) else values.mean(0)
        # The normalisers move last, so that the losses read the observations exactly as the acting policy did.
        steps = whole.steps if self._normalises_last_step else whole.now.steps
        state = self._update_normalisers(with_trainable(state, trained), steps)
        return state, metrics | self._schedule_metrics(progress) | {"lr": self.learning_rate(progress)}

    def _idle_settings(self, team: Team) -> dict[str, str]:
        idle = super()._idle_settings(team)
        if self.window == 1:
            idle["window_draws"] = "unless --algo.window is above 1"
        if not self.recurrent and not has_own_network(self):
            idle["sequence_length"] = "without --algo.recurrent"
        return idle

    def _sequences(
        self, state: LearnerState, rollout: Rollout, progress: Progress, key: PRNGKeyArray
    ) -> tuple[LearnerState, Batch, Batch, Batch, Metrics]:
        """The new state; the rollout as sequences, as `prepare` left it, and as it arrived; and some metrics."""
        state, whole, metrics = self._read_rollout(state, rollout, progress)
        whole = self._with_transitions(self._normalised(state, whole))
        prepared, statistics = self.prepare(
            state, whole.replace(statistics=state.statistics, progress=progress, key=key)
        )
        rows = len(rollout.actions.discrete)
        if any(len(array) != rows for array in jax.tree.leaves((prepared.steps, prepared.targets))):
            raise InputError(
                f"prepare must give steps and targets with one row for each of the rollout's {rows} actions. Start "
                "from batch.now, which leaves out the last step."
            )
        has_memory = bool(jax.tree.leaves((prepared.hidden, prepared.critic_hidden))) or self.recurrent
        self._require_enough_sequences(RolloutShape(*rollout.actions.discrete.shape[:2]), has_memory)
        sequences = chunk(prepared, self._chunk_length(rows, has_memory))
        return state.replace(statistics=statistics), sequences, prepared, whole, metrics

    def _chunk_length(self, rows: int, has_memory: bool) -> int:
        return even_length(rows, self.sequence_length) if has_memory else 1

    def _require_enough_sequences(self, shape: RolloutShape, has_memory: bool) -> None:
        sequences = math.ceil(shape.length / self._chunk_length(shape.length, has_memory)) * shape.envs
        if self.minibatches > sequences:
            raise InputError(
                f"A rollout gives {sequences} sequences, too few for {self.minibatches} minibatches. "
                "Lower --algo.minibatches, or raise --algo.rollout-steps."
            )

    def _minibatches(self, state: LearnerState, fresh: Batch, key: PRNGKeyArray) -> tuple[LearnerState, Batch, Array]:
        """The sequences to train on, which may include the window's, and a row of indices for each gradient step."""
        count, (minibatch_key, window_key) = len(fresh.steps.first), jax.random.split(key)
        if state.window is None or state.window_filled is None:
            return state, fresh, minibatch_indices(count, self.epochs, self.minibatches, minibatch_key)

        window = jax.tree.map(lambda new, old: jnp.concatenate([new[None], old[:-1]]), fresh, state.window)
        filled = jnp.minimum(state.window_filled + 1, self.window)
        older = jax.random.randint(window_key, (self.epochs, self.window_draws), 1, filled) % filled
        rollouts = jnp.pad(older, ((0, 0), (1, 0)))  # each epoch has the newest, number 0, and the older ones
        candidates = (count * rollouts[..., None] + jnp.arange(count)[None, None]).reshape(self.epochs, -1)
        chosen = minibatch_indices(candidates.shape[1], self.epochs, self.minibatches, minibatch_key)
        indices = jnp.take_along_axis(candidates, chosen.reshape(self.epochs, -1), 1).reshape(chosen.shape)
        sequences = jax.tree.map(lambda array: array.reshape(self.window * count, *array.shape[2:]), window)
        return state.replace(window=window, window_filled=filled), sequences, indices
