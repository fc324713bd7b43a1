"""Covey in the race: `covey_spread.py SEED` is `covey train mappo spread`, and a name after it is of `EQUAL_WORK`."""

import sys

import covey

# The networks, batches and epochs that JaxMARL ships for spread.
_PPO = {"num_envs": 16, "rollout_steps": 2048, "epochs": 4, "minibatches": 4}
_SEQUENCES = {"num_envs": 8, "rollout_steps": 208, "sequence_length": 26, "batch_steps": 832, "update_every": 200}
EQUAL_WORK = {
    "ippo": _PPO | {"activation": "tanh"},
    "mappo": _PPO | {"recurrent": True, "hidden": (128, 128, 128), "sequence_length": 128, "critic": "agent"},
    "qmix": _SEQUENCES
    | {"recurrent": True, "hidden": (64,), "agent_ids": True, "replay_steps": 130_000, "hyper_width": 128},
}


def tell(status: covey.Status) -> None:
    print("PROGRESS", status.steps, status.metrics["return"], flush=True)


if __name__ == "__main__":
    seed, *name = sys.argv[1:]
    settings = {"algo_options": EQUAL_WORK[name[0]]} if name else {}
    algo = name[0] if name else "mappo"
    covey.train(algo, "spread", seed=int(seed), callbacks=[tell], report_every=10_000, quiet=True, **settings)
