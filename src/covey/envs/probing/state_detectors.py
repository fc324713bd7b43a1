"""Finding the global state in the probe's random play: from `state()`, or in an entry of the observations."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from covey.envs.apis.game import Game, Outcome
from covey.envs.apis.states import numbers_in
from covey.envs.spaces.codecs import ObservationCodec
from covey.envs.spaces.descriptions import Space, describe_value
from covey.errors import InputError

_VIEW = "(obs|observations?|view)"
_FOR_CRITIC = re.compile(
    rf"(global|world)_states?|share_obs|(critic|privileged)(_(states?|{_VIEW}))?"
    rf"|(cent|central|centrali[sz]ed)_(states?|{_VIEW})"
)
# These may be part of what the agent sees, as in {"image", "state"}, unless another entry is named as all that it sees.
_COMMON = re.compile(r"global|central|(global|shared?|joint|full)_(obs|observations?)|(env|shared?|joint)_states?")
_OWN_OR_COMMON = re.compile(r"(full_)?states?")
_WHOLE_VIEW = re.compile(rf"((local|own|agents?|actor|partial)_)?{_VIEW}|local(_state)?|actor|policy")


def find_state_entry(space: Space) -> str:
    """The entry of a described observation whose name says that it is meant for the critic, or "" if there is none."""
    return _entry(space, _FOR_CRITIC) or (_entry(space, _WHOLE_VIEW) and _entry(space, _COMMON))


def named_like_state(space: Space) -> str:
    return _entry(space, _COMMON) or _entry(space, _OWN_OR_COMMON)


def _entry(space: Space, pattern: re.Pattern[str]) -> str:
    keys = space["keys"] if space["kind"] == "dict" and len(space["keys"]) > 1 else []
    return next((key for key in keys if pattern.fullmatch(str(key).lower())), "")


class StateEntryDetector:
    """Tells by its values whether an entry `state` beside `obs` is the global state, or each agent's own."""

    def __init__(self, game: Game, spaces: Iterable[Space]) -> None:
        entries = (_entry(space, _OWN_OR_COMMON) for space in spaces if _entry(space, _WHOLE_VIEW))
        is_open = game.traits.state_entry == "auto" and len(game.possible_agents()) > 1
        self._game, self._entry = game, next(filter(None, entries), "") if is_open else ""
        self._first: Any = None
        self._has_one_size = True
        self._differs: Any = False  # for each number, whether it has differed between agents on a step
        self._changes: Any = False

    def observe(self, outcome: Outcome) -> None:
        if not self._entry:
            return
        seen = [outcome.observations.get(agent) for agent in outcome.agents if not outcome.has_ended(agent)]
        states = [numbers_in(own[self._entry]) for own in seen if isinstance(own, Mapping) and self._entry in own]
        if len(states) > 1:
            self._first = states[0].copy() if self._first is None else self._first
            self._has_one_size &= all(state.size == self._first.size for state in states)
            if self._has_one_size:
                self._differs |= (np.array(states) != states[0]).any(0)
                self._changes |= states[0] != self._first

    def result(self) -> str:
        """The entry, if it is for the critic. MARLlib's always is, though each agent may have its own version."""
        if not self._entry or hasattr(self._game.env, "get_env_info"):
            return self._entry
        if not self._has_one_size:
            return ""
        if self._first is None:
            reason = "no two agents were observed on the same step"
        elif not self._differs.any():
            return self._entry
        elif (self._changes & ~self._differs).any():
            reason = "only a part of it is the same for all agents"
        else:
            return ""
        raise InputError(
            f"Covey cannot tell whether the observations' entry {self._entry!r} is the global state or an agent's own, "
            f"because {reason}. If only a critic may see it, give --state-entry {self._entry}. If the agents may see "
            "it, give --state-entry none."
        )


class StateDetector:
    """Finds out whether `state()` works, and whether it adds anything to the observations."""

    def __init__(self, image_size: int, wanted: bool) -> None:
        self._image_size = image_size
        self._codec: ObservationCodec | None = None
        self._fault = "" if wanted else "turned off"
        self._only_observations = True

    def observe(self, game: Game, row: Any) -> None:
        if self._fault or row.last:
            return
        try:
            state = game.state()
            self._codec = self._codec or ObservationCodec(describe_value(state), self._image_size, "state()")
            vector = np.zeros(self._codec.spec.size, np.float32)
            images = [np.zeros(image.shape, image.dtype) for image in self._codec.spec.images]
            self._codec.encode(state, vector, images)
            self._codec.require_finite(vector, images)
        except Exception as error:
            absent = isinstance(error, NotImplementedError) or (
                isinstance(error, AttributeError) and error.name == "state"
            )
            first_line = str(error).partition("\n")[0]
            self._fault = "absent" if absent else f"unusable ({type(error).__name__}: {first_line})"
        else:
            joined = np.concatenate([observation.vector.ravel() for observation in row.observations])
            self._only_observations &= not images and np.array_equal(vector, joined)

    def result(self) -> tuple[Space | None, str]:
        if self._fault or self._codec is None:
            return None, f"{self._fault or 'absent'}, so the joined observations stand in"
        if self._only_observations:
            return None, "the joined observations, so it is not called"
        return self._codec.space, str(self._codec.spec)
