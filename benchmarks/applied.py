"""Scenarios, curricula and limits on real tasks. Each job prints the figures that the manual gives for it.

`signals` needs sumo-rl, eclipse-sumo and libsumo, `network` needs mobile-env, and `maps` needs JaxMARL.
"""

import argparse
import functools
import tempfile
from pathlib import Path

import numpy as np

import covey

SIGNALS = Path(__file__).parents[1] / "examples" / "sumo_signals.py"
NETWORK, CONNECTIONS, MOST_CONNECTIONS = "gymnasium:mobile_env:mobile-small-ma-v0", "number connections:mean", 4
NETWORK_STEPS, NETWORK_EPISODES = 30_000, 20


def signals(train, seed):
    rule, test = f"{SIGNALS}:max_pressure", {"demand": "event"}
    demands = {"demand": ["even", "morning", "evening", "weekend"]}
    run = train("mappo", f"{SIGNALS}:make", train_on=demands, test_on=test, init=rule, steps=20_000)
    for name, found in {"the training demands": run.evaluation, **run.evaluation.tests}.items():
        print(
            f"{name}: {found.mean_return:.0f}, the rule {found.baseline.mean_return:.0f}", found.differences["return"]
        )


def maps(train, seed):
    run = train("mappo", "jaxmarl:HeuristicEnemySMAX", train_on={"scenario": ["3m", "5m_vs_6m"]}, steps=1_000_000)
    print("won on 8m:", covey.evaluate(run, env_options={"scenario": "8m"}, episodes=1000, seed=seed).metrics["won"])


def junction(train, seed):
    run = train(
        "ic3net", "traffic-junction", env_options={"level": "medium"}, curriculum=["arrival=0.05..0.2"], steps=2_000_000
    )
    print("success:", covey.evaluate(run, episodes=1000, seed=seed).metrics["success"])


class ScaledBack:
    """The free policy, but a user who has as many connections as are allowed is not given another."""

    def __init__(self, run, shares):
        self.run, self.shares = str(run), shares

    def reset(self):
        self.policy = loaded(self.run, id(self))
        self.policy.reset(seed=0)
        self.allowed = {}

    def act(self, observations, infos):
        actions = self.policy.act(observations, infos)
        for user, seen in observations.items():
            allowed = self.allowed.setdefault(user, int(self.shares) + (np.random.random() < self.shares % 1))
            if actions[user] and not seen[actions[user] - 1] and seen[:3].sum() >= allowed:
                actions[user] = 0
        return actions


@functools.cache
def loaded(run, owner):
    return covey.load(run)


def network(train, seed):
    """Of five users, each may connect to any of three stations. The limit is on the number of connections."""
    score = functools.partial(covey.evaluate, env=NETWORK, episodes=NETWORK_EPISODES, seed=seed, info=[CONNECTIONS])
    free = train("mappo", NETWORK, steps=NETWORK_STEPS)
    limited = train("mappo", NETWORK, limit={CONNECTIONS: MOST_CONNECTIONS}, steps=NETWORK_STEPS)
    players = {"free": free, "limited": limited, "limited, @best": f"{limited}@best"}
    players |= {f"always {i}": lambda seen, infos, i=i: dict.fromkeys(seen, i) for i in range(4)}
    players |= {f"scaled back to {share}": ScaledBack(free, share) for share in (0.7, 0.8, 0.9, 1.0)}
    for name, player in players.items():
        found = score(player)
        print(f"{name}: return {found.mean_return:.1f} with {found.metrics[CONNECTIONS].mean:.2f} connections")


def main() -> None:
    jobs = {job.__name__: job for job in (signals, maps, junction, network)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        print(f"{arguments.job}, seed {seed}")
        with tempfile.TemporaryDirectory() as folder:

            def train(*players, seed=seed, folder=folder, **settings):
                return covey.train(*players, seed=seed, out=tempfile.mkdtemp(dir=folder), quiet=True, **settings)

            jobs[arguments.job](train, seed)


if __name__ == "__main__":
    main()
