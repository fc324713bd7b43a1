"""Rollouts that have passed through the user's hands: whether they still fit, and in what order they came."""

import hashlib
from collections import Counter
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from covey.core import Rollout, TimeStep
from covey.core.arrays import is_key
from covey.errors import InputError
from covey.parts import Replay
from covey.training.state import RunState

Tree = TypeVar("Tree")


class Origin(NamedTuple):
    place: tuple[str | None, int] | None  # its source, which is None for the run's own, and its number there
    counters: tuple[Any, Any]  # the run's iteration and steps before it, which give an update its key and its progress


class RolloutOrder:
    """Replay takes each rollout to continue the one before, which one that is skipped, repeated or from logs does not.

    A rollout is recognised by its actions, so that it stays the same one if its rewards or observations are edited.
    """

    def __init__(self) -> None:
        self._counts = Counter[str | None]()
        self._unlearned: dict[bytes, Origin] = {}
        self._next: tuple[str | None, int] | None = (None, 0)  # the place of the one that would continue replay

    @property
    def is_level(self) -> bool:
        """Whether the run's next rollout will continue the last that was learned from."""
        return self._next == (None, self._counts[None])

    def add(self, rollout: Rollout, source: str | None, counters: tuple[Any, Any]) -> None:
        self._unlearned[_digest(rollout)] = Origin((source, self._counts[source]), counters)
        self._counts[source] += 1

    def origin(self, rollout: Rollout) -> Origin | None:
        """None if it has been learned from already, or was not collected here."""
        return self._unlearned.get(_digest(rollout))

    def is_next(self, origin: Origin) -> bool:
        return origin.place is not None and origin.place == self._next

    def learn(self, rollout: Rollout, origin: Origin) -> None:
        self._unlearned.pop(_digest(rollout), None)
        self._next = origin.place and (origin.place[0], origin.place[1] + 1)


def _digest(rollout: Rollout) -> bytes:
    return hashlib.blake2b(b"".join(np.asarray(part).tobytes() for part in rollout.actions)).digest()


def with_replay_cut(state: RunState) -> RunState:
    """Mark the newest step in any replay buffer as a time limit, so that no transition leads on from it."""

    def cut(node: Any) -> Any:
        if not isinstance(node, Replay):
            return node

        def at_newest(steps: Any) -> Any:
            return steps._replace(last=steps.last.at[node.head - 1].set(True)) if isinstance(steps, TimeStep) else steps

        rows = jax.tree.map(at_newest, node.rows, is_leaf=lambda each: isinstance(each, TimeStep))
        return Replay(rows, node.head, node.filled)

    return state._replace(learners=jax.tree.map(cut, state.learners, is_leaf=lambda node: isinstance(node, Replay)))


def checked_rollout(rollout: Any, shapes: Rollout) -> Rollout:
    if not isinstance(rollout, Rollout):
        raise InputError(f"Expected a Rollout, as collect() gives, and got {rollout!r:.60}.")
    checked = checked_like(rollout, shapes, "rollout", "Start from what this trainer's collect() gives.")
    require_finite(checked._replace(steps=checked.steps._replace(metrics={}), extras={}), "rollout")
    return checked


def checked_like(tree: Any, like: Tree, name: str, advice: str) -> Tree:
    """`tree` with the dtypes of `like`. Raises `InputError` if its structure or a shape is another."""
    given, wanted = (_by_name(each, name) for each in (tree, like))
    for path in sorted(given.keys() ^ wanted.keys(), key=lambda path: path in given):
        raise InputError(f"{path} is {'not expected' if path in given else 'missing'}. {advice}")
    arrays = []
    for path, expected in wanted.items():
        array = given[path] if isinstance(given[path], jax.Array) else np.asarray(given[path])
        fits = array.dtype == expected.dtype or np.can_cast(array.dtype, expected.dtype, "same_kind")
        if array.shape != expected.shape or not fits:
            raise InputError(
                f"{path} must be {expected.dtype}{list(expected.shape)}, and is {array.dtype}{list(array.shape)}. "
                + advice
            )
        arrays.append(array if is_key(array) else jnp.asarray(array, expected.dtype))
    checked: Tree = jax.tree.unflatten(jax.tree.structure(like), arrays)
    return checked


def require_finite(tree: Any, name: str) -> None:
    for path, array in _by_name(tree, name).items():
        if not is_key(array) and not np.isfinite(array).all():
            raise InputError(f"{path} holds a NaN or an infinity. Give finite numbers, also for absent agents.")


def _by_name(tree: Any, name: str) -> dict[str, Any]:
    return {name + jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
