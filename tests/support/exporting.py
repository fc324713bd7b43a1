"""Playing an exported policy beside the one that it came from."""

import jax
import numpy as np
import onnx

import covey
from covey.exporting.run_onnx import OnnxPolicy
from covey.storage.files import load_arrays, save_arrays


def shaken(algo, env, steps=600, **settings):
    return shake(covey.train(algo, env, steps=steps, eval_episodes=2, quiet=True, **settings))


def shake(run):
    """Add noise to its policy. A short run may take one action whatever it sees, which would prove little."""
    (arrays, about), random = load_arrays(run.path / "policy.safetensors"), np.random.default_rng(0)
    arrays |= {k: x + 0.2 * random.normal(size=x.shape).astype(x.dtype) for k, x in arrays.items() if x.ndim > 1}
    save_arrays(run.path / "policy.safetensors", arrays, about)
    return run


def exported(run, **options):
    covey.export(run, "policy.onnx", **options)
    onnx.checker.check_model("policy.onnx")
    return OnnxPolicy("policy.onnx", seed=0)


def compare(policy, model, env, episodes=3, before_step=lambda: None, after_step=lambda actions: None):
    """Gives the number of different actions that were taken."""
    taken = set()
    for seed in range(episodes):
        observations, infos = env.reset(seed=seed)
        policy.reset(seed)
        model.reset()
        while env.agents:
            observations = {agent: observations[agent] for agent in env.agents}
            before_step()
            ours, theirs = policy.act(observations, infos), model.act(observations, infos)
            assert theirs.keys() == ours.keys() & set(model.agents)
            for agent, action in theirs.items():
                for a, b in zip(jax.tree.leaves(ours[agent]), jax.tree.leaves(action), strict=True):
                    np.testing.assert_allclose(a, b, atol=1e-3, err_msg=agent)
                taken.add(str(action))
            after_step(ours)
            observations, *_, infos = env.step(ours)
    return len(taken)
