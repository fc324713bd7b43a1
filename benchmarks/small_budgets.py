"""Scores on a small budget, with no option but the budget. `cheetah` and `cologne8` need the group `outside`."""

import argparse
import tempfile
import time
from pathlib import Path

import covey

HERE = Path(__file__).parent
SUITE, MPE2 = HERE / "results" / "suite.py", "mpe2.simple_spread_v4"
# The environment, its options, the budget, and the number of episodes to score.
TASKS = {
    "spread": ("spread", {}, 100_000, 500),
    "mpe2": (MPE2, {}, 100_000, 500),
    "continuous-spread": (f"{SUITE}:continuous_spread", {}, 100_000, 500),
    "cheetah": ("gymnasium_robotics.mamujoco_v1", {"scenario": "HalfCheetah", "agent_conf": "2x3"}, 100_000, 10),
    "cologne8": (f"{HERE / 'cologne8.py'}:make", {}, 36_000, 0),
}


def score(task: str, run: covey.Run) -> float:
    """The built-in `spread` is scored in the real mpe2, and the signals by their mean delay."""
    if task == "cologne8":
        from cologne8 import mean_delay

        policy = covey.load(run)
        return mean_delay(lambda observations, signals: policy.act(observations))
    real = {"env": MPE2, "env_options": {"continuous_actions": task != "spread"}} if "spread" in task else {}
    return covey.evaluate(run, episodes=TASKS[task][3], **real).mean_return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=[*TASKS, "cologne8-rules"])
    parser.add_argument("--algo", default="auto")
    parser.add_argument("--steps", type=int, help="in place of the task's budget")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    if arguments.task == "cologne8-rules":
        from cologne8 import delays_of_rules

        print({name: round(delay, 1) for name, delay in delays_of_rules().items()})
        return
    env, options, steps, _ = TASKS[arguments.task]
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as out:
            began, settings = time.perf_counter(), {"steps": arguments.steps or steps, "seed": seed, "out": out}
            run = covey.train(arguments.algo, env, env_options=options, quiet=True, **settings)
            cost = f"{time.perf_counter() - began:.0f} s, {run.simulator_steps:,} steps of the simulator"
            print(
                f"{arguments.task}, {arguments.algo}, seed {seed}: {score(arguments.task, run):.2f} ({cost})",
                flush=True,
            )


if __name__ == "__main__":
    main()
