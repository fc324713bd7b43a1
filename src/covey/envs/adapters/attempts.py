"""Trying whether an environment can be played in some way, before its API is known."""

import contextlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from covey.core.errors import USER_CODE_ERRORS
from covey.envs.adapters.game import Game, Outcome
from covey.envs.adapters.mask_methods import with_method_masks
from covey.envs.spaces.codecs import ActionCodec
from covey.envs.spaces.descriptions import describe
from covey.envs.spaces.masks import as_flags, mask_candidates, mask_form


def can_step(game: Game) -> bool:
    """Whether the environment takes one step of legal actions when it is played in this way."""
    try:
        game = with_method_masks(game)
        outcome = game.reset(0)
        game.step({agent: legal_action(game, outcome, agent) for agent in outcome.movers})
    except USER_CODE_ERRORS:
        return False
    return True


def legal_action(game: Game, outcome: Outcome, agent: Hashable, preferred: int = 0) -> Any:
    """The preferred choice in each head where that is legal, and otherwise the first legal one. A vector is near 0."""
    codec = ActionCodec(describe(game.spaces(agent)[1], action=True))
    counts = codec.spec.choices
    legal = np.arange(max(counts, default=1)) < np.reshape(counts, (-1, 1))
    for key, mask in mask_candidates(outcome.observations.get(agent), outcome.infos.get(agent)) if counts else ():
        if form := mask_form(key, mask, codec.space):
            with contextlib.suppress(Exception):  # a malformed mask is reported once the API is known
                codec.read_mask(as_flags(mask, codec.space) if form == "list" else mask, legal)
            break
    choices = [preferred if preferred < len(row) and row[preferred] else int(row.argmax()) for row in legal]
    return codec.decode(choices, np.zeros(len(codec.spec.low), np.float32))
