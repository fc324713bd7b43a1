import shutil

import jax
import numpy as np
import pytest
from support.algorithms import EVERY_ALGORITHM
from support.compiled import Bandit
from support.runs import assert_same_run, stop_at

import covey
from covey.registry import algorithm_class

STILL = {"lr": 1e-12, "sample": False}


@pytest.mark.parametrize("case", EVERY_ALGORITHM)
def test_a_run_starts_from_all_that_another_learned(case):
    """The second method is the first under another name, and takes the width of its layers from the first run."""
    states, kind = [], algorithm_class(case.name)
    keep = [lambda status: states.append(jax.device_get(status.state["all"].weights))]
    first = covey.train(case.name, Bandit, steps=2000, algo_options=case.small, callbacks=keep, quiet=True)
    options = {name: value for name, value in case.small.items() if name != "hidden"}
    renamed = type("Renamed", (kind,), {"name": f"renamed-{case.name}"})
    second = covey.Trainer(renamed(), Bandit, init=first, steps=500, seed=1, algo_options=options, quiet=True)
    np.testing.assert_equal(jax.tree.leaves(jax.device_get(second.weights)), jax.tree.leaves(states[-1]))


@pytest.mark.ci
def test_magpos_guider_starts_from_a_policy_that_another_method_learned():
    first = covey.train("ippo", Bandit, steps=4000, algo_options={"hidden": (16,), "num_envs": 8}, quiet=True)
    guider, learner = covey.Trainer("magpo", Bandit, init=first, steps=500, quiet=True).weights
    saved = jax.tree.leaves(covey.Trainer("ippo", Bandit, init=first, steps=500, quiet=True).weights.actor.network)
    for network in (guider.actor.encoder.network, learner.network):
        np.testing.assert_equal(jax.device_get(jax.tree.leaves(network)), jax.device_get(saved))


@pytest.mark.ci
def test_a_methods_own_network_settings_are_taken_from_the_saved_policy():
    options = {"hidden": (8,), "num_envs": 8, "key_width": 4, "decay": 0.5}
    first = covey.train("sable", Bandit, steps=500, algo_options=options, quiet=True)
    second = covey.Trainer("sable", Bandit, init=first, steps=500, quiet=True).settings
    assert (second["algo.key_width"].value, second["algo.decay"].value) == (4, 0.5)
    with pytest.raises(covey.InputError, match="has key_width = 4, not 8"):
        covey.Trainer(covey.Sable(key_width=8), Bandit, init=first, steps=500, quiet=True)


@pytest.mark.slow
def test_a_policy_moves_to_more_agents_and_another_algorithm_and_needs_its_source_no_longer(capfd):
    options = {"agent_ids": False, "hidden": (8,), "num_envs": 8, "rollout_steps": 88, "lr": 0.02}
    squeeze = {"agents": 4, "mean": 30, "width": 8}
    first = covey.train("ippo", "gaussian-squeeze", steps=4000, algo_options=options, env_options=squeeze, quiet=True)
    more = {"init": first, "steps": 600, "env_options": {"agents": 8, "mean": 60, "width": 16}, "algo_options": STILL}
    second = covey.train("snac", "gaussian-squeeze", **more)
    assert "with all that was learned beside it" in capfd.readouterr().err  # both critics read one agent's observation
    assert second.evaluation.mean_return == pytest.approx(2 * covey.evaluate(first, sample=False).mean_return, rel=0.02)
    assert second.metrics[0]["return"] > 400  # random play gets about 130
    covey.train("mappo", "gaussian-squeeze", **more)
    assert "any critic or mixer starts afresh" in capfd.readouterr().err

    with pytest.raises(covey.InputError, match="ippo's for 4 agents, and does not fit mfq"):
        covey.train("mfq", "gaussian-squeeze", **more)
    with pytest.raises(covey.InputError, match="has activation = relu, not tanh"):
        covey.train("snac", "gaussian-squeeze", **more | {"algo_options": {"activation": "tanh"}})
    with pytest.raises(covey.InputError, match="sees 18 numbers"):
        covey.train("ippo", "spread", init=first)

    halted = covey.train("snac", "gaussian-squeeze", callbacks=[stop_at(300)], **more)
    shutil.rmtree(first.path)
    assert_same_run(covey.resume(halted), second)
