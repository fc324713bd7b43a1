import contextlib
import itertools

import jax
import numpy as np

from covey.config.environments import open_source
from covey.envs.hosted import close_game
from covey.envs.probe import random_play
from covey.training.settings import EnvSettings


def source(env, options=None, **settings):
    return open_source(env, options or {}, EnvSettings(**settings))


def rows(env, count, **settings):
    """The first rows of random play, stacked."""
    hosted = source(env, **settings).env
    with contextlib.ExitStack() as stack:
        game = hosted.start_game()
        stack.callback(close_game, game)
        played = [jax.tree.map(np.array, row) for _, row in itertools.islice(random_play(hosted, game, 0), count)]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *played)
