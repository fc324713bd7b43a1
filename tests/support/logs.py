"""Logs of play, the episodes that are written from them, and environments to record."""

import os
from pathlib import Path

import numpy as np
from gymnasium import spaces

from support.hosted import Toy


def log_of(env, seed, choose):
    observations, infos = env.reset(seed=seed)
    while env.agents:
        step = {"observations": observations, "infos": infos}
        step["actions"] = {agent: choose(env, agent, observations[agent]) for agent in env.agents}
        observations, step["rewards"], step["terminations"], step["truncations"], infos = env.step(step["actions"])
        yield step
    yield {"observations": observations, "infos": infos}


def the_cue(env, agent, observation):
    return int(observation[0])


def toy_logs(count=1, env=Toy):
    return [list(log_of(env(), seed, the_cue)) for seed in range(count)]


def arrays(folder, number=0):
    with np.load(Path(folder, f"episode-{number:06d}.npz"), allow_pickle=False) as file:
        return dict(file)


class Fragile(Toy):
    """While the variable FRAGILE names an error, it raises that once the folder `data` holds eight episodes."""

    def step(self, actions):
        if os.environ.get("FRAGILE") and len(list(Path("data").glob("*.npz"))) >= 8:
            raise {"crash": OSError, "interrupt": KeyboardInterrupt}[os.environ["FRAGILE"]]
        return super().step(actions)


class Nameless(Toy):
    possible_agents = ("", "other")


class Rivals(Toy):
    """Two players, each of whom wins a point from the other for naming its cue."""

    possible_agents = ("player_0", "player_1")

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        lead = np.subtract(*map(float, rewards.values()))
        return observations, dict(zip(rewards, (lead, -lead), strict=True)), *rest


class Colours(Rivals):
    """Its players' names share no prefix, so each is a role with a network of its own."""

    possible_agents = ("black", "white")


class Remote(Toy):
    def __init__(self, api_key="", map_file="", size=(1, 2), horizon=np.inf, render_mode=None):
        super().__init__()


class Camera(Toy):
    def observation_space(self, agent):
        return spaces.Box(0, 255, (16, 16, 3), np.uint8)

    def observations(self):
        return {agent: np.full((16, 16, 3), seen[0], np.uint8) for agent, seen in super().observations().items()}
