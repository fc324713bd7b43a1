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


def episode(env, options=None, seed=0, **settings):
    """One episode of random play: its seed, the actions that the environment was given, and its rows."""
    hosted, actions, played = source(env, options, **settings).env, [], []
    game = hosted.start_game()
    step = game.step
    game.step = lambda joint: actions.append(joint) or step(joint)
    for instance, row in random_play(hosted, game, seed):
        played.append(jax.tree.map(np.array, row))
        if row.last:
            close_game(game)
            return instance.seed, actions, played
    raise AssertionError


def vectors(row):
    """Each agent's observation, in the order of the slots."""
    return [vector for role in row.observations for vector in role.vector]
