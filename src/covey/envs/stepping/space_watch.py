"""Notices when an environment changes an agent's action space, for which the policy is built once."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import Game
from covey.envs.spaces.codecs import ContractError
from covey.envs.spaces.mapping import Slot


class SpaceWatch:
    def __init__(self, game: Game) -> None:
        self._game = game.innermost
        self._known: dict[Hashable, Any] = {}  # each agent's space when it was last compared in full

    def require_unchanged(self, slots: Mapping[Hashable, Slot]) -> None:
        for agent, slot in slots.items():
            if (space := self._game.current_action_space(agent)) is None:
                return
            if (sizes := _sizes(space)) == self._known.get(agent):
                continue
            if not self._game.describes_action(agent, slot.action.space):
                spec = slot.action.spec
                bounds = f" from {list(spec.low)!r:.60} to {list(spec.high)!r:.60}" if spec.low else ""
                raise ContractError(
                    f"agent {agent!r}, action_space: expected it to stay the same ({spec}{bounds}), but it changed to "
                    f"{space!r:.80}. Declare one space that holds for every episode. Then give an action mask for the "
                    "choices that are legal, or scale a continuous action to its current bounds in step()"
                )
            self._known[agent] = sizes


def _sizes(space: Any) -> Any:
    """The counts and the bounds of a space, which are much quicker to compare than to describe."""
    if isinstance(count := getattr(space, "n", None), int | np.integer):
        return int(count), int(getattr(space, "start", 0))
    if (parts := getattr(space, "spaces", None)) is not None:
        return [_sizes(part) for part in (parts.values() if isinstance(parts, Mapping) else parts)]
    return [np.asarray(getattr(space, name, 0)).tobytes() for name in ("low", "high", "nvec", "shape")]
