"""Learning from logs of `spread`, against the logs themselves and their clone. All are scored in the real mpe2.

The logs have 2,000 episodes each: of random play, of MAPPO after 30k steps, which samples, and of MAPPO after 1.5M.
"""

import argparse
import tempfile
from pathlib import Path

import covey

MEDIOCRE_STEPS, EXPERT_STEPS, EPISODES, TEACHER_SEED = 30_000, 1_500_000, 2000, 100
ENV = "mpe2.simple_spread_v4"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("actions", choices=["discrete", "continuous"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    task = {"env_options": {"continuous_actions": arguments.actions == "continuous"}}

    def score(player, **more) -> str:
        return f"{covey.evaluate(player, env=ENV, episodes=300, **task, **more).mean_return:.1f}"

    with tempfile.TemporaryDirectory() as folder:

        def train(algo, env, **settings):
            return covey.train(algo, env, out=tempfile.mkdtemp(dir=folder), quiet=True, **task, **settings)

        teacher = train("mappo", "spread", steps=EXPERT_STEPS, keep_at=[MEDIOCRE_STEPS], seed=TEACHER_SEED)
        for name, player in {"random": "random", "mediocre": f"{teacher}@{MEDIOCRE_STEPS}", "expert": teacher}.items():
            data, manner = Path(folder, name), {"sample": True} if name == "mediocre" else {}
            covey.record(player, env=ENV, episodes=EPISODES, out=data, **task, **manner)
            print(f"{arguments.actions}, {name} logs: {score(player, **manner)}", flush=True)
            for algo in ("bc", "auto"):
                scores = [score(train(algo, ENV, data=data, offline=True, seed=seed)) for seed in arguments.seeds]
                print(f"  {arguments.actions}, {name}, {algo}: {', '.join(scores)}", flush=True)


if __name__ == "__main__":
    main()
