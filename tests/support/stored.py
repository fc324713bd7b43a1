"""The runs in tests/stored. `python tests/support/stored.py` adds those that today's format lacks."""

import json
from pathlib import Path

import numpy as np
from mpe2 import simple_spread_v4

import covey
from covey.runs.files import FORMAT

STORED = Path(__file__).parents[1] / "stored"
BUDGET = 400
_TINY = {"hidden": (8,), "num_envs": 2, "rollout_steps": 20, "lr": 0.02}
_REPLAY = _TINY | {"replay_steps": 60, "warmup_steps": 20, "batch_steps": 8, "update_every": 10}
_SMALL_BATTLE = {"map_size": 12, "max_cycles": 10}
# Between them: a hosted environment, memory, a mixer, an ensemble, a channel, a lens and a self-play opponent.
RUNS = {
    "mappo": (_TINY | {"recurrent": True, "minibatches": 1, "lr": 1e-3}, "mpe2.simple_spread_v4", {}),
    "ow-qmix": (_REPLAY | {"hyper_width": 4, "central_hidden": (8,)}, "spread", {}),
    "maddpg": (_REPLAY | {"ensemble": 2}, "spread", {"env_options": {"continuous_actions": True}}),
    "dial": (_TINY, "spread", {}),
    "mfq": (_REPLAY | {"replay_steps": 24}, "battle", {"env_options": _SMALL_BATTLE, "self_play": True}),
}


def actions_of(run):
    """On observations that depend on no simulator and no generator."""
    env = covey.to_pettingzoo("battle", **_SMALL_BATTLE) if run.name == "mfq" else simple_spread_v4.parallel_env()
    policy, actions = covey.load(run, sample=False, member=1 if run.name == "maddpg" else None), []
    shape = (len(env.possible_agents), *env.observation_space(env.possible_agents[0]).shape)
    for step in range(1, 9):
        waves = np.sin(step * np.arange(np.prod(shape))).reshape(shape)
        seen = (waves > 0.9) if run.name == "mfq" else 2 * waves
        chosen = policy.act(dict(zip(env.possible_agents, seen.astype(np.float32), strict=True)))
        actions.append([np.asarray(action).tolist() for action in chosen.values()])
    return actions


def store(algo, run):
    settings, env, more = RUNS[algo]
    halfway = [lambda report: report.stop() if report.steps >= BUDGET / 2 else None]
    more = more | {"steps": BUDGET, "report_every": 100, "eval_every": 100, "eval_episodes": 1}
    covey.train(algo, env, algo_options=settings, out=run, callbacks=halfway, quiet=True, **more)
    for spare in [run / ".lock", *sorted(run.glob("checkpoints/*"))[:-1]]:
        spare.unlink(missing_ok=True)
    (run / "actions.json").write_text(json.dumps(actions_of(run)) + "\n")


if __name__ == "__main__":
    for name in RUNS:
        if not (folder := STORED / f"format-{FORMAT}" / name).exists():
            store(name, folder)
