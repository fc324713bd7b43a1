import contextlib
import itertools

import jax
import numpy as np

from covey.config.environments.opening import open_source
from covey.envs.probing.probe import random_play
from covey.envs.python_env import close_game
from covey.training.settings import EnvSettings


def source(env, options=None, **settings):
    return open_source(env, options or {}, EnvSettings(**settings))


def rows(env, count, **settings):
    """The first rows of random play, stacked."""
    return rows_of(source(env, **settings).env, count)


def late_rows(env, count, **settings):
    """The same, for an environment that hides a habit from the probe, and shows it once `is_late` is set."""
    return rows_of(source(env, **settings).env, count, is_late=True)


def rows_of(hosted, count, **attributes):
    with contextlib.ExitStack() as stack:
        game = hosted.start_game()
        for name, value in attributes.items():
            setattr(game.env, name, value)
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
