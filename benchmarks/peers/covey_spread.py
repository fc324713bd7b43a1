"""Covey in the race: `covey_spread.py SEED [NAME [DEVICES]]`. With no NAME of `EQUAL_WORK`, it is `mappo spread`."""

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
    # What BenchMARL ships for MAPPO, on VMAS's navigation.
    "navigation": {"num_envs": 10, "rollout_steps": 6000, "epochs": 45, "minibatches": 15, "critic": "team"}
    | {"hidden": (256, 256), "activation": "tanh", "previous_action": False},
}


def tell(status: covey.Status) -> None:
    print("PROGRESS", status.steps, status.metrics["return"], flush=True)


if __name__ == "__main__":
    seed, name, devices = sys.argv[1:] + ["", "", "1"][len(sys.argv) - 1 :]
    algo, env = ("mappo", "vmas:navigation") if name == "navigation" else (name or "mappo", "spread")
    settings = {"seed": int(seed), "devices": int(devices), "report_every": 6000 if name == "navigation" else 10_000}
    covey.train(algo, env, algo_options=EQUAL_WORK.get(name), callbacks=[tell], quiet=True, **settings)
