"""Teams from different runs against each other, as Markdown tables. First run `make reproduce FAMILY=maddpg`.

In each cell, the adversaries of each seed meet the agents of the next, so no two teams have met before and no team is
used twice. A cell has the mean over those pairs, and in brackets the score of each.
"""

import itertools

import numpy as np
from reproduce import RUNS

import covey

KINDS = ("maddpg", "iddpg")
TABLES = {"tag": KINDS, "adversary": KINDS, "push": ("maddpg,ensemble=3", "maddpg,ensemble=1")}
SEEDS, EPISODES = 3, 2000


def runs(task: str, kind: str) -> list[covey.TrainedPolicy]:
    return [covey.load(RUNS / "maddpg" / task / kind / f"seed-{seed}") for seed in range(SEEDS)]


def cells(adversaries: list[covey.TrainedPolicy], agents: list[covey.TrainedPolicy]) -> dict[str, str]:
    pairs = zip(adversaries, agents[1:] + agents[:1], strict=True)
    found = [covey.evaluate({"adversary": a, "agent": b}, episodes=EPISODES) for a, b in pairs]
    means = [{name: score.mean for name, score in {**each.teams, **each.metrics}.items()} for each in found]
    scores = {name: [each[name] for each in means] for name in means[0]}
    return {name: f"{np.mean(own):.2f} ({'; '.join(f'{x:.2f}' for x in own)})" for name, own in scores.items()}


if __name__ == "__main__":
    for task, kinds in TABLES.items():
        trained = {kind: runs(task, kind) for kind in kinds}
        rows = {(a, b): cells(trained[a], trained[b]) for a, b in itertools.product(kinds, kinds)}
        print(f"\n{task}\n| Adversaries | Agents | {' | '.join(rows[kinds])} |")
        for pair, row in rows.items():
            print(f"| {' | '.join([*pair, *row.values()])} |")
