"""XuanCe's MAPPO on spread: `xuance_spread.py SEED [ours]`."""

import sys
from argparse import Namespace

import numpy as np
import xuance

OURS = {
    "continuous_action": False,
    "policy": "Categorical_MAAC_Policy",
    "parallels": 64,
    "vectorize": "DummyVecMultiAgentEnv",  # 64 processes would only crowd the cores
    "buffer_size": 1600,
    "n_epochs": 2,
    "n_minibatch": 2,
    "learning_rate": 4e-3,
    "gamma": 0.8,
    "gae_lambda": 0.3,
    "grad_clip_norm": 0.5,
    "use_value_clip": False,
}

if __name__ == "__main__":
    seed, returns = int(sys.argv[1]), []
    settings = {"seed": seed, "env_seed": seed, "render": False, **(OURS if "ours" in sys.argv else {})}
    agent = xuance.get_runner("mappo", "mpe", "simple_spread_v3", parser_args=Namespace(**settings)).agent

    def tell(infos: list, env_id: int, current_step: int, **_: object) -> None:
        returns.append(np.mean(list(infos[env_id]["episode_score"].values())))
        if env_id == agent.n_envs - 1:
            print("PROGRESS", current_step + agent.n_envs, np.mean(returns[-agent.n_envs :]), flush=True)

    agent.callback.on_train_episode_info = tell
    agent.train(agent.config.running_steps // agent.n_envs)
