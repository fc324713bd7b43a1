"""Train the signals of junctions.py, then run them in a plain loop beside signals on a timer."""

import numpy as np
from junctions import Junctions

import covey

run = covey.train("mappo", Junctions, steps=150_000)
policy = covey.load(run)
env = Junctions()


def waiting_cars(choose, episodes=100):
    """At one junction on one step, on average."""
    rewards = []
    for seed in range(episodes):
        observations, infos = env.reset(seed=seed)
        policy.reset(seed=seed)
        while env.agents:
            observations, reward, _, _, infos = env.step(choose(observations, infos))
            rewards += reward.values()
    return -np.mean(rewards)


def timer(main, side):
    return lambda observations, infos: dict.fromkeys(observations, int(env.time % (main + side) >= main))


best_timer = min(waiting_cars(timer(main, side)) for main in (4, 6, 8) for side in (3, 4))
print(f"Cars waiting: {waiting_cars(policy.act):.2f} with the policy, {best_timer:.2f} with the best of six timers.")
