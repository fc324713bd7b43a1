"""BenchMARL's MAPPO on spread, with 25-step episodes: `benchmarl_spread.py SEED [ours | navigation]`."""

import sys

import torch
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import PettingZooTask, VmasTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models import MlpConfig


class Tell(Callback):
    def on_batch_collected(self, batch: object) -> None:
        print("PROGRESS", self.experiment.total_frames, self.experiment.mean_return, flush=True)


task = (VmasTask.NAVIGATION if "navigation" in sys.argv else PettingZooTask.SIMPLE_SPREAD).get_from_yaml()
config, algorithm, model = (kind.get_from_yaml() for kind in (ExperimentConfig, MappoConfig, MlpConfig))
if "navigation" not in sys.argv:
    task.config["max_cycles"] = 25
config.render, config.loggers = False, ["csv"]
if "ours" in sys.argv:
    config.prefer_continuous_actions, config.lr, config.gamma, config.clip_grad_val = False, 4e-3, 0.8, 0.5
    config.on_policy_collected_frames_per_batch, config.on_policy_n_envs_per_worker = 1600, 64
    config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = 2, 800
    algorithm.lmbda, algorithm.entropy_coef = 0.3, 0.01
    model.num_cells, model.activation_class = [64, 64], torch.nn.ReLU
Experiment(task, algorithm, model, int(sys.argv[1]), config, callbacks=[Tell()]).run()
