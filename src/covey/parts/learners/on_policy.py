"""The base class of on-policy methods: fix a rollout's targets once, and then train on minibatches of it."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core import Metrics, Progress, Rollout, RolloutShape, Tally, Team, fixed, index, setting
from covey.core.arrays import size_in_bytes
from covey.core.parallel import own_key
from covey.core.platform import on_cpu
from covey.errors import InputError
from covey.parts.learners.architecture import adapt_architecture, has_own_network
from covey.parts.learners.learner import Learner, Trainable
from covey.parts.learners.objectives import Objective, repeat_eagerly, runs_eagerly
from covey.parts.learners.state import LearnerState
from covey.parts.rl.batch import Batch, for_storage
from covey.parts.rl.minibatches import chunk, even_length, minibatch_indices

_LARGE_ROLLOUT_BYTES = 2**21
_PREPARE_KEY, _FIRST_BATCH_KEY, _SPARE_KEY = 2, 3, 2**31 - 1  # what is folded into an update's key


@dataclasses.dataclass(frozen=True)
class Epochs:
    """A prepared rollout, and the minibatches in which it is to be trained on. `OnPolicy.train_epochs` receives it.

    Attributes:
        sequences: The rollout, with the axes `[sequence, time, ...]`.
    """

    method: Learner
    state: LearnerState
    sequences: Batch
    indices: Array  # a row for each gradient step
    progress: Progress
    key: PRNGKeyArray

    @property
    def spare_key(self) -> PRNGKeyArray:
        """A key that no batch has, and that is the same on every device."""
        return jax.random.fold_in(self.key, _SPARE_KEY)

    def with_targets(self, targets: Any) -> Self:
        """Return a copy whose sequences have other targets."""
        return dataclasses.replace(self, sequences=self.sequences.replace(targets=targets))

    def batch(self, chosen: Array | slice) -> Batch:
        """These sequences, as a loss reads them."""
        batch = jax.tree.map(lambda array: array[chosen].swapaxes(0, 1), self.sequences)
        batch = self.method._normalised(self.state, batch)
        return batch.replace(statistics=self.state.statistics, progress=self.progress, _is_minibatch=True)

    def minibatch(self, number: Array | int) -> Batch:
        """Return the batch for the gradient step of this number."""
        key = own_key(jax.random.fold_in(self.key, _FIRST_BATCH_KEY + number))
        return self.batch(self.indices[number]).replace(key=key)

    def run(self, trained: Trainable, objectives: Sequence[Objective]) -> tuple[Trainable, Metrics]:
        """Take a gradient step with these objectives on each minibatch."""

        def step(number: Array, trained: Trainable) -> tuple[Trainable, Metrics]:
            return self.method._gradient_step(trained, self.minibatch(number), objectives)[:2]

        if runs_eagerly(self.indices):
            return repeat_eagerly(step, len(self.indices), trained)
        trained, by_step = jax.lax.scan(lambda state, n: step(n, state), trained, jnp.arange(len(self.indices)))
        return trained, over_steps(by_step)


def over_steps(by_step: Metrics) -> Metrics:
    """Average metrics that have a leading axis, such as those from `jax.lax.scan`."""
    return {
        name: jax.tree.map(jnp.sum, values) if isinstance(values, Tally) else values.mean(0)
        for name, values in by_step.items()
    }


def _has_memory(batch: Batch) -> bool:
    """Whether gradients flow from row to row. A hidden state that only counts steps has none."""
    return any(jnp.issubdtype(x.dtype, jnp.floating) for x in jax.tree.leaves((batch.hidden, batch.critic_hidden)))


class OnPolicy(Learner):
    """The base class of an algorithm that learns from each rollout as soon as it is collected.

    A subclass defines `networks`, `policy`, `prepare` and `objectives`. This class does the rest.
    It normalises the observations, keeps track of recurrent states, splits the rollout into sequences, and takes
    `epochs` × `minibatches` gradient steps. There is no target network, unless the subclass declares `target_every`
    with a default above 0.
    """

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
        """Compute the quantities that stay fixed while a rollout is trained on, such as returns and advantages.

        Args:
            state: The algorithm's state, before any gradient step on this rollout.
            batch: The whole rollout, including the step that follows its last action.

        Returns:
            A pair. The first item is the batch to train on, which is usually `batch.current.replace(targets=...)`. The
            second is the algorithm's new running statistics, or None if it keeps none. The losses receive minibatches
            of that batch, with the statistics in `batch.statistics`.
        """

    def initial_statistics(self, weights: Any, team: Team, shape: RolloutShape) -> Any:
        """Return the initial value of the running statistics, which `prepare` carries from one rollout to the next.

        They can be any tree of arrays. By default they are None.
        """
        return None

    def update_statistics(self, state: LearnerState, prepared: Batch, statistics: Any) -> Any:
        """Return the statistics to keep, given what `prepare` returned. By default they are those."""
        return statistics

    def train_epochs(self, epochs: Epochs, trained: Trainable) -> tuple[Trainable, Metrics]:
        """Take all the gradient steps on one rollout. By default, each applies every objective to one minibatch."""
        return epochs.run(trained, self.objectives())

    def on_rollout(self, state: LearnerState, batch: Batch, network: Callable[[Batch], Array]) -> Array:
        """Return `network(batch)` in `prepare`, for a network that reads other rows only through its hidden state.

        If it has no memory, a large rollout is read one row at a time, so that its activations fit in a CPU's cache.
        """
        if _has_memory(batch) or not on_cpu() or size_in_bytes(batch.steps.observations) < _LARGE_ROLLOUT_BYTES:
            return network(batch)

        def on_row(row: Batch) -> Array:
            row = self._normalised(state, index(row, None))
            return network(row.replace(statistics=batch.statistics, progress=batch.progress, key=batch.key))[0]

        outputs: Array = jax.lax.map(on_row, for_storage(batch))
        return outputs

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        self.check_task(team, shape)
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

        def one_rollout() -> Batch:
            read, whole, _ = self._read_rollout(state, self._blank_rollout(state, shape), start)
            return self._prepared_sequences(read, whole, start, key)[1]

        sequences = jax.eval_shape(one_rollout)
        return state.replace(window=jax.tree.map(lambda x: jnp.zeros((self.window, *x.shape), x.dtype), sequences))

    def update(
        self, state: LearnerState, rollout: Rollout, policies: Any, progress: Progress, key: PRNGKeyArray
    ) -> tuple[LearnerState, Metrics]:
        whole, epochs, metrics = self._epochs(state, rollout, progress, key)
        trained, of_steps = self.train_epochs(epochs, Trainable.of(epochs.state))
        metrics |= of_steps
        # The normalisers move last, so that the losses read the observations exactly as the acting policy did.
        state = self._update_normalisers(trained.into(epochs.state), whole.steps)
        return state, metrics | self.schedule_metrics(progress) | {"lr": self.learning_rate(progress)}

    def gradients(self, state: LearnerState, rollout: Rollout, progress: Progress, key: PRNGKeyArray) -> Any:
        epochs = self._epochs(state, rollout, progress, key)[1]
        return self._gradients_on(epochs.state, epochs.minibatch(0))

    def for_devices(self, devices: int) -> Self:
        return self

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused = super().unused_settings(team)
        if self.window == 1:
            unused["window_draws"] = "unless --algo.window is above 1"
        if not self.recurrent and not has_own_network(self):
            unused["sequence_length"] = "without --algo.recurrent"
        return unused

    def _epochs(
        self, state: LearnerState, rollout: Rollout, progress: Progress, key: PRNGKeyArray
    ) -> tuple[Batch, Epochs, Metrics]:
        """The rollout as one batch, its minibatches, and the metrics of its rewards."""
        # The minibatches use the first two keys that `key` gives. If they need none, the method has them.
        needs_keys = self.minibatches > 1 or self.window > 1
        prepare_key = jax.random.fold_in(key, _PREPARE_KEY) if needs_keys else key
        state, whole, metrics = self._read_rollout(state, rollout, progress)
        state, sequences = self._prepared_sequences(state, whole, progress, own_key(prepare_key))
        return whole, Epochs(self, *self._minibatches(state, sequences, key), progress, key), metrics

    def _prepared_sequences(
        self, state: LearnerState, whole: Batch, progress: Progress, key: PRNGKeyArray
    ) -> tuple[LearnerState, Batch]:
        """Let the method `prepare` a rollout, and cut the rows that it gives into sequences."""
        whole = self._with_transitions(self._normalised(state, whole))
        whole = whole.replace(statistics=state.statistics, progress=progress, key=key)
        prepared, statistics = self.prepare(state, whole)
        rows, envs = whole.transitions.valid.shape[:2]
        if any(len(array) != rows for array in jax.tree.leaves((prepared.steps, prepared.targets))):
            raise InputError(
                f"prepare must give steps and targets with one row for each of the rollout's {rows} actions. Start "
                "from batch.current, which leaves out the last step."
            )
        has_memory = _has_memory(prepared) or self.recurrent
        self._require_enough_sequences(RolloutShape(rows, envs), has_memory)
        sequences = chunk(prepared, self._chunk_length(rows, has_memory))
        return state.replace(statistics=self.update_statistics(state, prepared, statistics)), sequences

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
        # Each epoch trains on the newest rollout, which is number 0, and on the older ones that were drawn for it.
        rollouts = jnp.pad(older, ((0, 0), (1, 0)))
        first_sequences = count * rollouts
        by_epoch = (first_sequences[..., None] + jnp.arange(count)[None, None]).reshape(self.epochs, -1)
        places = minibatch_indices(by_epoch.shape[1], self.epochs, self.minibatches, minibatch_key)
        indices = jnp.take_along_axis(by_epoch, places.reshape(self.epochs, -1), 1).reshape(places.shape)
        sequences = jax.tree.map(lambda array: array.reshape(self.window * count, *array.shape[2:]), window)
        return state.replace(window=window, window_filled=filled), sequences, indices
