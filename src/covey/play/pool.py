"""A team that is played by one of several policies, which is drawn for each episode."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from covey.core.algorithm import Messages, Mode, Policy
from covey.core.arrays import index, select
from covey.core.steps import Action, TimeStep


class Pool(Policy):
    """The players may be past versions of a learner, saved policies of any methods, scripts or random play.

    Players that differ only in their weights are stacked, and cost as much to run as one of them. The chances are an
    array, so they can change without compiling again. The memory is the number of the episode's player, followed by
    one memory for each stack.
    """

    stacks: tuple[Policy, ...]  # each with a leading axis over its players
    chances: Float[Array, " player"]  # in proportion, for the players of all the stacks in order

    @classmethod
    def of(cls, players: Sequence[Policy], chances: Sequence[float]) -> Self:
        """A pool of policies that all play the same team."""
        alike: dict[Any, list[int]] = {}
        for number, player in enumerate(players):
            leaves, structure = jax.tree.flatten(player)
            alike.setdefault((structure, tuple(map(jnp.shape, leaves)) or number), []).append(number)
        stacks = [jax.tree.map(lambda *x: jnp.stack(x), *(players[i] for i in numbers)) for numbers in alike.values()]
        return cls(tuple(stacks), jnp.array([chances[i] for numbers in alike.values() for i in numbers], jnp.float32))

    def initial_memory(self) -> tuple[Any, ...]:
        return jnp.zeros((), jnp.int32), *(index(stack, 0).initial_memory() for stack in self.stacks)

    def noise(self, key: PRNGKeyArray) -> tuple[Any, ...]:
        draw_key, *keys = jax.random.split(key, 1 + len(self.stacks))
        noises = (index(stack, 0).noise(own) for stack, own in zip(self.stacks, keys, strict=True))
        return jax.random.uniform(draw_key), *noises

    def act(self, memory: Any, step: TimeStep, noise: Any, mode: Mode) -> tuple[Any, Action, None]:
        (playing, *memories), (draw, *noises), ends = memory, noise, jnp.cumsum(self.chances)
        playing = jnp.where(step.first, (ends[:-1] <= draw * ends[-1]).sum(), playing)
        action: Any = None
        for i, (stack, first, size) in enumerate(zip(self.stacks, self._firsts, self._sizes, strict=True)):
            player = index(stack, (playing - first).clip(0, size - 1) if size > 1 else 0)
            memories[i], own, _ = player.act(memories[i], step, noises[i], mode)
            action = select(playing >= first, own, action) if i else own
        return (playing, *memories), action, None

    def messages(self, memory: Any) -> Messages | None:
        """With several stacks, whose messages need not have one shape, it shows none."""
        return index(self.stacks[0], 0).messages(memory[1]) if len(self.stacks) == 1 else None

    @property
    def _sizes(self) -> list[int]:
        """A policy with no weights is a stack of one."""
        return [next(map(len, jax.tree.leaves(stack)), 1) for stack in self.stacks]

    @property
    def _firsts(self) -> list[int]:
        return [int(first) for first in np.cumsum([0, *self._sizes[:-1]])]
