"""Covey in the race: `covey_racer.py TASK SEED [NAME DEVICES]`.

It trains MAPPO with no settings, unless NAME is one of `EQUAL_WORK`.
"""

import sys

import covey

# For each task: the environment, its options, and the metric that is raced.
TASKS = {
    "smax": ("jaxmarl:HeuristicEnemySMAX", {"scenario": "2s3z"}, "info/won"),
    "overcooked": ("jaxmarl:overcooked", {"layout": "cramped_room"}, "return"),
    "spread": ("spread", {}, "return"),
    "navigation": ("vmas:navigation", {}, "return"),
}
# The networks, batches and epochs that JaxMARL ships for spread.
_PPO = {"optimiser": "adam", "hidden": (64, 64), "num_envs": 16, "rollout_steps": 2048, "epochs": 4, "minibatches": 4}
_SEQUENCES = {"num_envs": 8, "rollout_steps": 208, "sequence_length": 26, "batch_steps": 832, "update_every": 200}
EQUAL_WORK = {
    "ippo": _PPO | {"activation": "tanh", "network": "mlp"},
    "mappo": _PPO | {"recurrent": True, "hidden": (128, 128, 128), "sequence_length": 128, "critic": "agent"},
    "qmix": _SEQUENCES
    | {"recurrent": True, "hidden": (64,), "agent_ids": True, "replay_steps": 130_000, "hyper_width": 128},
    # What BenchMARL ships for MAPPO, on VMAS's navigation.
    "navigation": {"num_envs": 10, "rollout_steps": 6000, "epochs": 45, "minibatches": 15, "critic": "team"}
    | {"hidden": (256, 256), "activation": "tanh", "optimiser": "adam"},
}


def main(task: str, seed: str, name: str = "", devices: str = "1") -> None:
    env, options, metric = TASKS[task]

    def tell(status: covey.Status) -> None:
        if metric in status.metrics:
            print("PROGRESS", status.steps, status.metrics[metric], flush=True)

    covey.train(
        name if name in ("ippo", "qmix") else "mappo",
        env,
        env_options=options,
        algo_options=EQUAL_WORK.get(name, {"network": "mlp"} if task == "spread" else None),
        seed=int(seed),
        devices=int(devices),
        report_every=6000 if task == "navigation" else 10_000,
        callbacks=[tell],
        quiet=True,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
