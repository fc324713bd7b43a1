"""MAPPO on `spread` with each kind of network: the steps to a return of −10, and play with six agents.

The runs go to the folder given, or to runs/attention, and a second call continues them.
"""

import sys

import covey
from covey.storage.folder import RunFolder

TARGET, SEEDS = -10, 3
OUT = sys.argv[1] if len(sys.argv) > 1 else "runs/attention"

study = covey.study(
    ["mappo"],
    ["spread"],
    seeds=SEEDS,
    out=OUT,
    grid={"algo.network": ["sets", "attention", "mlp"]},
    steps=1_000_000,
    eval_every=50_000,
    eval_episodes=256,
    episodes=1000,
)
for run in sorted(study.runs):
    rows = RunFolder(run).read_metrics()
    reached = next((f"{row['steps'] / 1e6:.2f}M" for row in rows if row.get("eval/return", -1e9) >= TARGET), "no point")
    line = f"{run.parent.name} {run.name}: {rows[-1]['seconds']:.0f} s in all; reaches {TARGET} at {reached}"
    for agents in (3,) if "mlp" in run.parent.name else (3, 6):
        real = covey.evaluate(run, "mpe2.simple_spread_v4", env_options={"N": agents}, episodes=200)
        line += f"; {real.mean_return:.1f} with {agents} agents in mpe2"
    print(line)
random = covey.evaluate("random", "mpe2.simple_spread_v4", env_options={"N": 6}, episodes=200)
print(f"Random play with 6 agents: {random.mean_return:.1f}")
