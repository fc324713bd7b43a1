"""Trying whether an environment can be played in some way, before its API is known."""

import contextlib
import itertools
import random
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from covey.envs.apis.game import Game, Outcome
from covey.envs.apis.mask_methods import with_method_masks
from covey.envs.apis.reseeded import Reseeded
from covey.envs.spaces.codecs import ActionCodec
from covey.envs.spaces.descriptions import describe_value, follow, leaves
from covey.envs.spaces.mask_names import meaning
from covey.envs.spaces.masks import as_flags, mask_form
from covey.errors import USER_CODE_ERRORS


def can_step(game: Game) -> bool:
    """Whether the environment takes one step of legal actions when it is played in this way."""
    try:
        game = with_method_masks(game, is_attempt=True)
        outcome = game.reset(0)
        game.step({agent: legal_action(game, outcome, agent) for agent in outcome.movers})
    except USER_CODE_ERRORS:
        return False
    return True


def trace(game: Game, act: Callable[[Game, Outcome, Hashable], Any], steps: int) -> bytes:
    """The observations and rewards of an episode's first steps, or nothing if the environment refuses the actions."""
    random.seed(0)
    np.random.seed(0)
    seen, sizes = list[bytes](), dict[Any, int]()
    with contextlib.suppress(*USER_CODE_ERRORS):
        game = Reseeded(with_method_masks(game, is_attempt=True))
        outcome = game.reset(0)
        for step in itertools.count():
            for agent, observation in outcome.observations.items():
                parts = [np.ravel(follow(observation, path)) for path, _ in leaves(describe_value(observation))]
                numbers = np.concatenate(parts).astype(np.float32)  # which hides the order of a sum
                if sizes.setdefault(agent, numbers.size) != numbers.size:
                    return b""  # the action was broadcast into the state
                seen.append(numbers.tobytes())
            seen.append(np.array([np.asarray(each).item() for each in outcome.rewards.values()], np.float32).tobytes())
            if step == steps or (outcome.has_flags and all(map(outcome.has_ended, outcome.agents))):
                return b"".join(seen)
            outcome = game.step({agent: act(game, outcome, agent) for agent in outcome.movers})
    return b""


def legal_action(game: Game, outcome: Outcome, agent: Hashable, preferred: int = 0) -> Any:
    """The preferred choice in each head where that is legal, and otherwise the first legal one. A vector is near 0."""
    codec = ActionCodec(game.action_space(agent))
    counts = codec.spec.choices
    legal = np.arange(max(counts, default=1)) < np.reshape(counts, (-1, 1))
    masks = game.traits.mask_names.candidates(outcome.observations.get(agent), outcome.infos.get(agent))
    for key, mask in masks if counts else ():
        if meaning(key) != "illegal" and (form := mask_form(key, mask, codec.space)):
            with contextlib.suppress(Exception):  # a malformed mask is reported once the API is known
                codec.read_mask(as_flags(mask, codec.space) if form == "list" else mask, legal)
            break
    choices = [preferred if preferred < len(row) and row[preferred] else int(row.argmax()) for row in legal]
    return codec.decode(choices, np.zeros(len(codec.spec.low), np.float32))
