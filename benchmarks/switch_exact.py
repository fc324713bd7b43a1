"""The expected return of policies on the switch riddle with 3 agents, over all 729 orders of visits.

    python benchmarks/switch_exact.py runs/results/communication/switch/dial/seed-?

It plays the riddle itself, through `policy.act`, so it also checks the built-in task.
"""

import itertools
import sys

import numpy as np

import covey

DAYS = 6


def play(policy: covey.TrainedPolicy, visitors: tuple[str, ...]) -> int:
    policy.reset(seed=0)
    for day, visitor in enumerate(visitors):
        observations = {agent: np.float32([agent == visitor]) for agent in policy.agents}
        infos = {agent: {"action_mask": [1, 0], "can_send": False, "neighbours": []} for agent in policy.agents}
        infos[visitor] = {"action_mask": [1, 1], "can_send": True, "neighbours": visitors[:day][-1:]}
        if policy.act(observations, infos)[visitor] == 1:
            return 1 if set(visitors[: day + 1]) == set(policy.agents) else -1
    return 0


def exact_score(policy: covey.TrainedPolicy) -> float:
    return float(np.mean([play(policy, visitors) for visitors in itertools.product(policy.agents, repeat=DAYS)]))


if __name__ == "__main__":
    for run in sys.argv[1:]:
        score = exact_score(covey.load(run))
        print(f"{run}: {round(score * 3**DAYS)}/729 = {score:.4f}, or {score * 27 / 20:.3f} of the oracle")
