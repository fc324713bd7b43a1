"""The base class of off-policy methods: put each rollout into replay, and take gradient steps on samples from it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core import Links, Metrics, Progress, Rollout, RolloutShape, Tally, Team, concatenate
from covey.core.arrays import index, size_in_bytes, zero_unless
from covey.core.parallel import own_key, sum_over_devices
from covey.core.settings import setting, was_chosen
from covey.errors import InputError, show_bytes
from covey.parts.agents.memory import ActionInputs
from covey.parts.learners import architecture
from covey.parts.learners.learner import Learner, Trainable
from covey.parts.learners.objectives import repeat_eagerly, runs_eagerly
from covey.parts.learners.state import LearnerState
from covey.parts.rl.batch import Batch, for_storage
from covey.parts.rl.replay import Replay, capacity
from covey.parts.rl.returns import Transitions, with_final_waits

_DEFAULT_REPLAY_STEPS, _DEFAULT_WARMUP = 200_000, 2000
_ROUNDS_A_SEQUENCE = 8
_RECURRENT_SEQUENCE_LENGTH = 8


class OffPolicy(Learner):
    """The base class of an algorithm that learns from a replay buffer.

    A subclass defines `networks`, `policy` and `objectives`. This class does the rest. It sizes
    and fills the replay buffer, normalises the observations and the rewards, and keeps track of recurrent states. It
    takes one gradient step for every `update_every` environment steps, and updates the target network.
    """

    rollout_steps: int = 256
    lr_end: float = 0.1
    previous_action: bool = False
    replay_steps: int = setting(
        0, "Replay's size in steps; 0 for 200,000, or less to fit the budget and memory.", low=0
    )
    batch_steps: int = setting(256, "Steps drawn from replay for each update.", low=1)
    sequence_length: int = setting(8, "Steps in a row in each sample; 1 trains on single transitions.", low=1)
    update_every: float = setting(
        32.0, "Environment steps for each update, however many environments there are.", above=0
    )
    warmup_steps: int = setting(0, "Steps before the first update; 0 for 2,000, or a tenth of a short run.", low=0)
    reward_clip: float = setting(0.0, "Learn from rewards cut off at ± this, in their own units; 0 for none.", low=0)
    centre_rewards: bool = setting(False, "Subtract the mean reward, until an episode first ends by the rules.")
    logs_per_step: int = setting(
        0, "With --data, the logged steps that enter replay for each step of play. Half of a batch is from them.", low=0
    )
    conservatism: float = setting(
        0.0, "The weight of a loss that keeps the policy near the actions in replay; by default only --offline.", low=0
    )
    replay_ceiling: int = dataclasses.field(default=_DEFAULT_REPLAY_STEPS, repr=False)  # a preset's size, if it has one
    step_bytes: int = dataclasses.field(default=0, repr=False)  # of a step in replay, once that is known

    def conservative_loss(self, weights: Any, batch: Batch) -> Float[Array, ""]:
        """Return a loss that keeps the policy to actions of which the batch has evidence. `--offline` needs one."""
        raise InputError(
            f"{self.name} has no loss that keeps it near the logged actions. Define conservative_loss(weights, batch) "
            "in it, or give --algo.conservatism 0 to go without."
        )

    def adapt_to_task(self, team: Team, shape: RolloutShape, steps: int, memory: int) -> Self:
        self.check_task(team, shape)
        self = self._for_waiting(team)._for_memory()
        adapted = architecture.adapt_architecture(self, team)
        row = jax.eval_shape(lambda: adapted._replay_row(adapted._initial_state(team, shape, jax.random.key(0)), shape))
        if self.sequence_length == 1 and jax.tree.leaves((row.hidden, row.critic_hidden)):
            raise InputError("Memory cannot be learned from single transitions. Raise --algo.sequence-length.")
        if self.batch_steps < (least := self.sequence_length * (2 if self.logs_per_step else 1)):
            what = "a sequence of play and one of the logs" if self.logs_per_step else "a sequence"
            raise InputError(f"A batch must hold {what}. Raise --algo.batch-steps to {least} or more.")
        if self.warmup_steps >= steps:
            raise InputError(
                f"The warm-up of {self.warmup_steps:,} steps outlasts the run of {steps:,}, so nothing would be "
                "learned. Lower --algo.warmup-steps, or raise --steps."
            )
        return adapted.replace(
            replay_steps=self._replay_size(size_in_bytes(row), shape, steps, memory),
            warmup_steps=self.warmup_steps or max(min(_DEFAULT_WARMUP, steps // 10), 1),
            step_bytes=size_in_bytes(row),
        )

    def notes(self, team: Team, shape: RolloutShape) -> list[str]:
        size = show_bytes(self.step_bytes * capacity(self.replay_steps, shape) * shape.envs)
        return [f"Replay holds {self.replay_steps:,} steps in {size}.", *super().notes(team, shape)]

    def init(self, team: Team, shape: RolloutShape, key: PRNGKeyArray) -> LearnerState:
        state = self._initial_state(team, shape, key)
        row = jax.eval_shape(lambda: self._replay_row(state, shape))
        return state.replace(replay=Replay.empty(row, self.replay_steps, shape), update_fraction=jnp.zeros(()))

    def update(
        self, state: LearnerState, rollout: Rollout, policies: Any, progress: Progress, key: PRNGKeyArray
    ) -> tuple[LearnerState, Metrics]:
        state, metrics = self._store(state, rollout, progress)
        replay, carried = state.replay, state.update_fraction
        assert replay is not None and carried is not None

        played = rollout.steps.last[:-1, : self._played_envs(rollout.steps.last.shape[1])]
        taken, key = sum_over_devices((~played).sum()), own_key(key)
        after_warmup = (progress.steps + taken - self.warmup_steps).clip(0, taken)
        earned = jnp.where(replay.filled > self.sequence_length, after_warmup / self.update_every, 0)
        due, fraction = jnp.divmod(carried + earned, 1)
        due = due.astype(jnp.int32)

        def step(number: Array, trained: Trainable) -> tuple[Trainable, Metrics]:
            return self._gradient_step(trained, self._batch(state, progress, key, number), self.objectives())[:2]

        trained, totals = _repeat(step, due, Trainable.of(state))
        metrics |= totals | self.schedule_metrics(progress)
        metrics |= {"lr": self.learning_rate(progress), "updates_per_step": Tally(due, taken)}
        return trained.into(state).replace(update_fraction=fraction), metrics

    def gradients(self, state: LearnerState, rollout: Rollout, progress: Progress, key: PRNGKeyArray) -> Any:
        """The warm-up is ignored, but the gradients are zero until replay holds a whole sequence."""
        state = self._store(state, rollout, progress)[0]
        assert state.replay is not None
        gradients = self._gradients_on(state, self._batch(state, progress, key, 0))
        return zero_unless(state.replay.filled > self.sequence_length, gradients)

    def for_devices(self, devices: int) -> Self:
        sequences = math.ceil(self.batch_steps // self.sequence_length / devices)
        return self.replace(
            replay_steps=math.ceil(self.replay_steps / devices), batch_steps=sequences * self.sequence_length
        )

    def unused_settings(self, team: Team) -> dict[str, str]:
        unused = super().unused_settings(team)
        return unused | ({} if self.normalise_rewards else {"centre_rewards": "without --algo.normalise-rewards"})

    def _always_centres_rewards(self) -> bool:
        return self.centre_rewards

    def _added_losses(self, weights: Any, target: Any, batch: Batch) -> Mapping[str, Array]:
        terms = super()._added_losses(weights, target, batch)
        if not self.conservatism:
            return terms
        return {**terms, "conservative_loss": self.conservatism * self.conservative_loss(weights, batch)}

    def _played_envs(self, columns: int) -> int:
        """How many of a rollout's columns are play. Those of the logs come after them."""
        return columns // (1 + self.logs_per_step)

    def _for_waiting(self, team: Team) -> Self:
        """Where agents wait unobserved, a sequence must reach from one of an agent's turns to the next."""
        if not self._waits_unobserved(team):
            return self
        if not was_chosen(self, "sequence_length"):
            length = max(self.sequence_length, _ROUNDS_A_SEQUENCE * team.env.size)
            return self.replace(sequence_length=min(length, self.batch_steps))
        if self.sequence_length == 1:
            raise InputError(
                "Agents wait for their turns here, so one step does not show what an action brought about. Raise "
                "--algo.sequence-length, or leave it out."
            )
        return self

    def _for_memory(self) -> Self:
        """A method whose default is single transitions gets sequences if its network may have memory."""
        may_remember = self.recurrent or architecture.has_own_network(self)
        if may_remember and self.sequence_length == 1:
            return self.with_defaults(sequence_length=_RECURRENT_SEQUENCE_LENGTH)
        return self

    def _store(self, state: LearnerState, rollout: Rollout, progress: Progress) -> tuple[LearnerState, Metrics]:
        """Add a rollout to replay and to the running statistics."""
        state, whole, metrics = self._read_rollout(state, rollout, progress, self.reward_clip)
        assert state.replay is not None
        state = state.replace(replay=state.replay.add(self._for_replay(whole)))
        return self._update_normalisers(state, whole.current.steps), metrics

    def _batch(self, state: LearnerState, progress: Progress, key: PRNGKeyArray, number: Array | int) -> Batch:
        """The batch for an update's gradient step of this number."""
        sample_key, batch_key = jax.random.split(jax.random.fold_in(key, number))
        return self._sample(state, sample_key).replace(progress=progress, key=batch_key)

    def _sample(self, state: LearnerState, key: PRNGKeyArray) -> Batch:
        """Sequences from replay, as a loss reads them."""
        replay, length = state.replay, self.sequence_length
        assert replay is not None
        count, played = self.batch_steps // length, self._played_envs(replay.envs)
        if self.logs_per_step:  # half from each, as in RLPD (Ball et al. 2023)
            keys = jax.random.split(key)
            of_play = replay._draw(keys[0], count - count // 2, length, range(played))
            ages, envs = concatenate([of_play, replay._draw(keys[1], count // 2, length, range(played, replay.envs))])
        else:
            ages, envs = replay._draw(key, count, length, range(played))
        batch = self._normalised(state, _in_precision(replay._read(ages, envs, length), jnp.float32))
        batch = self._with_transitions(batch)
        if self._waits(state.team, batch.steps) is None:
            return batch

        def beyond(count: Array) -> tuple[Transitions, Any]:
            steps = replay._read(ages - count - 1, envs, 1).steps
            transition = index(self._normalised_transitions(batch, steps), 0)
            return transition, zero_unless(count < ages, self._waits(state.team, index(steps, 0)))

        return batch.replace(transitions=with_final_waits(batch.transitions, beyond, self.gamma))

    def _for_replay(self, whole: Batch) -> Batch:
        """The rows of a rollout that replay keeps, without what no loss reads."""
        batch = for_storage(whole.current)
        # The mean action was worked out as the agents acted, so its links need not be kept.
        reads_links = len(self.reads_links()) > len(ActionInputs.of(self).links)
        steps = batch.steps._replace(
            metrics={},
            links=batch.steps.links if reads_links else Links(),
            state=batch.steps.state if self.reads_state() else None,
        )
        batch = batch.replace(steps=steps)
        # Covey's own cells keep their states within the range of 16-bit floats, but a user's network may not.
        return batch if architecture.has_own_network(self) else _in_precision(batch, jnp.float16)

    def _replay_row(self, state: LearnerState, shape: RolloutShape) -> Batch:
        """One blank step of one environment, as replay keeps it."""
        rollout = self._blank_rollout(state, shape._replace(length=1))
        whole = self._read_rollout(state, rollout, Progress(jnp.zeros(()), jnp.ones(())))[1]
        return index(self._for_replay(whole), (0, 0))

    def _replay_size(self, step_bytes: int, shape: RolloutShape, steps: int, memory: int) -> int:
        """The size that was given, or else the largest default that the budget and the memory allow."""
        least, rounding = max(self.batch_steps, (self.sequence_length + 1) * shape.envs), math.prod(shape)
        # Restoring a checkpoint holds replay twice. A default also leaves half of the room for other runs.
        room = memory // 2 // step_bytes
        wanted = min(self.replay_ceiling, steps) * (1 + self.logs_per_step)
        size = self.replay_steps or max(min(wanted, room // 2 - rounding), least)
        if size + rounding > room:
            raise InputError(
                f"A replay of {size:,} steps takes {show_bytes(step_bytes * capacity(size, shape) * shape.envs)}, "
                f"twice that on resuming, and {show_bytes(memory)} is free. Lower --algo.replay-steps to "
                f"{max(room - rounding, 0):,} or less, or shrink images with --image-size."
            )
        if size < least:
            raise InputError(
                f"A replay of {size:,} steps cannot hold a batch, or a sequence from each environment. Raise "
                f"--algo.replay-steps to {least:,} or more."
            )
        return size


def _in_precision(batch: Batch, dtype: Any) -> Batch:
    """Replay keeps the hidden states and the previous actions in half precision."""

    def cast(array: Array) -> Array:
        return array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array

    names = ("hidden", "critic_hidden", "previous_actions")
    return batch.replace(**{name: jax.tree.map(cast, getattr(batch, name)) for name in names})


def _repeat(step: Any, count: Array, trained: Trainable) -> tuple[Trainable, Metrics]:
    """Apply `step(number, trained)` a traced number of times, which may be none, and total its metrics."""
    if runs_eagerly(count):
        return repeat_eagerly(step, int(count), trained)
    step = jax.jit(step, inline=True)  # so that it is traced once

    def body(number: Array, carry: tuple[Trainable, Metrics]) -> tuple[Trainable, Metrics]:
        trained, metrics = step(number, carry[0])
        return trained, jax.tree.map(jnp.add, carry[1], metrics)

    zeros = jax.tree.map(jnp.zeros_like, step.eval_shape(count, trained)[1])
    trained, totals = jax.lax.fori_loop(jnp.zeros_like(count), count, body, (trained, zeros))
    return trained, {name: total if isinstance(total, Tally) else Tally(total, count) for name, total in totals.items()}
