"""Stored names, migrations, and the record of where an algorithm came from."""

import dataclasses
import importlib
import shutil
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import own
from support.algorithms import CASES
from support.compiled import Course
from support.stored import RUNS, STORED

import covey
import covey.core
import covey.parts
from covey import registry
from covey.api.session.starting import make_runner
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.core import Progress
from covey.core.packing import Packed
from covey.parts import OptimiserSettings
from covey.storage import migrations
from covey.storage.files import FORMAT, load_arrays
from covey.storage.folder import RunFolder
from covey.storage.trees import declared_names, from_arrays, stored_names, to_arrays
from covey.training.settings import RunSettings

EXAMPLES = Path(__file__).parents[2] / "examples"
PUBLIC = [getattr(package, name) for package in (covey.core, covey.parts) for name in package.__all__]


def fields_of(kind):
    if issubclass(kind, tuple):
        return set(kind._fields)
    return {field.name for field in dataclasses.fields(kind) if not field.metadata.get("static")}


def test_the_table_of_names_has_the_fields_of_its_classes_and_no_name_twice():
    for path, table in declared_names().items():
        module, _, name = path.rpartition(".")
        kind = getattr(importlib.import_module(module), name)
        assert stored_names(kind).keys() == fields_of(kind), path
        assert len(set(table.values())) == len(table), path
        assert not module.startswith("covey.algorithms."), "a copy would store other names"


def undeclared_classes(tree):
    found = set()

    def look(node):
        kind = type(node)
        path = f"{kind.__module__}.{kind.__qualname__}"
        is_public_tuple = kind in PUBLIC and issubclass(kind, tuple)
        is_ours = (
            path.startswith("covey.")
            and not path.startswith("covey.algorithms.")
            and not is_public_tuple
            and not isinstance(node, Packed)
        )
        if is_ours and fields_of(kind) != stored_names(kind).keys():
            found.add(path)
        return False

    jax.tree.leaves(tree, is_leaf=look)
    return found


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_class_in_an_algorithms_state_and_policy_has_stored_names(case):
    options = registry.algorithm_class(case.name).options()
    extras = {name: value for name, value in {"window": 2, "team_noise": 0.5}.items() if name in options}
    choices = SettingsLayer(algo=case.remembering(True) | extras, env={"continuous": case.continuous})
    plan = make_plan(case.name, Course, SettingsLayer(), choices)
    require_stored_names(plan)


@pytest.mark.parametrize("network", ["graph", f"{EXAMPLES / 'network.py'}:MinimalGRU"], ids=["graph", "own"])
def test_so_has_every_class_in_the_other_networks(network):
    choices = SettingsLayer(
        algo={"network": network, "sequence_length": 4, "mixer": f"{EXAMPLES / 'mixer.py'}:LinearMixer"}
    )
    require_stored_names(make_plan("qmix", "spread", SettingsLayer(), choices))


def require_stored_names(plan):
    state = make_runner(plan, None).template
    policies = jax.eval_shape(plan.assignment.policies, state.learners, Progress(jnp.zeros(()), jnp.ones(())))
    noise = jax.eval_shape(lambda: policies["all"].noise(jax.random.key(0)))
    assert undeclared_classes((state, policies, noise)) == set()


@pytest.mark.parametrize("task", [task for task in registry.TASKS if "digit" not in task])
def test_every_class_in_a_tasks_state_has_stored_names(task):
    assert (
        undeclared_classes(jax.eval_shape(registry.task_class(task)().as_trained().reset, jax.random.key(0))) == set()
    )


def test_reordering_fields_cannot_scramble_an_optimisers_moments():
    class Before(NamedTuple):
        first: jax.Array
        second: jax.Array

    class After(NamedTuple):
        second: jax.Array
        first: jax.Array

    settings, zeros = OptimiserSettings(max_grad_norm=0), jnp.zeros(2)
    gradients = Before(first=jnp.array([1.0, 2.0]), second=jnp.array([3.0, 4.0]))
    _, state, _ = settings.apply_gradients(Before(zeros, zeros), settings.start_optimiser(gradients), gradients, 0.1)
    stored = to_arrays(state, "adam")
    assert stored["adam/mu/second"] == pytest.approx([0.3, 0.4])
    restored = from_arrays(jax.eval_shape(settings.start_optimiser, After(zeros, zeros)), stored, "adam")
    assert restored.mu.vector == pytest.approx(np.array([0.3, 0.4, 0.1, 0.2]))


def test_an_optimiser_for_each_agent_is_migrated_too():
    weights = {"a": jnp.zeros((3, 2)), "b": jnp.zeros((3, 1))}
    template = jax.eval_shape(jax.vmap(OptimiserSettings().start_optimiser), weights)
    vectors = np.arange(9, dtype=np.float32).reshape(3, 3)
    stored = {"adam/count": np.zeros(3, np.int32), "adam/mu": vectors, "adam/nu": vectors}
    migrated = migrations.migrate_arrays(stored, 1, template, "adam")
    assert migrated["adam/mu/b"].tolist() == [[2], [5], [8]]
    np.testing.assert_array_equal(from_arrays(template, migrated, "adam").nu.vector, vectors)


def test_every_earlier_format_has_a_migration():
    assert list(migrations.MIGRATIONS) == list(range(1, FORMAT))


@pytest.mark.parametrize("name", [name for name in RUNS if (STORED / "format-1" / name).exists()])
def test_no_setting_of_an_old_run_is_left_to_a_default(name):
    """If this fails, a setting was added: put the value that gives the old behaviour in `LATER_SETTINGS`."""
    config = RunFolder(STORED / "format-1" / name).read_config()
    stored = SettingsLayer.from_config(config)
    assert stored.run.keys() == RunSettings.options().keys()
    if config["environment"] in registry.TASKS:
        assert stored.env.keys() == registry.task_class(config["environment"]).options().keys()
    for team in migrations.migrate_policy(load_arrays(STORED / "format-1" / name / "policy.safetensors")[1])["teams"]:
        kind = registry.stored_algorithm_class(team["algorithm"], team["origin"])
        assert migrations.with_later_settings(kind, team["settings"]).keys() == kind.options().keys()


def test_a_setting_that_a_run_lacks_takes_its_older_value_and_not_its_default(monkeypatch):
    later = {
        "OptimiserSettings": {"momentum": 0.5},
        "RunSettings": {"eval_episodes": 3},
        "Spread": {"local_ratio": 0.1},
    }
    monkeypatch.setattr(migrations, "LATER_SETTINGS", later)
    config = RunFolder(STORED / "format-1" / "dial").read_config()
    del config["algo"]["momentum"], config["eval_episodes"], config["env"]["local_ratio"]
    old = make_plan("dial", "spread", SettingsLayer.from_config(config), SettingsLayer()).config()
    assert (old["algo"]["momentum"], old["eval_episodes"], old["env"]["local_ratio"]) == (0.5, 3, 0.1)
    new = make_plan("dial", "spread", SettingsLayer(), SettingsLayer()).config()
    assert (new["algo"]["momentum"], new["eval_episodes"], new["env"]["local_ratio"]) == (0.9, 128, 0.5)


def test_a_later_built_in_does_not_take_over_a_users_run():
    assert own.Reinforce.name in registry.ALGORITHMS
    run = shutil.copytree(STORED / "format-1" / "own-algorithm", "run")
    assert isinstance(covey.load(run, encoder=own.Encoder)._file.learned["all"].algorithm, own.Reinforce)
    assert covey.resume(run, encoder=own.Encoder, quiet=True).metrics[-1]["policy_loss"]
    assert RunFolder(Path(run)).read_config()["origins"] == {"all": "support.own:Reinforce"}
    assert registry.algorithm_class("happo") is covey.HAPPO


def test_a_users_class_with_a_built_ins_name_loads_and_resumes_as_itself(monkeypatch):
    monkeypatch.setattr(own.Reinforce, "name", "mappo")
    run = covey.train(own.Reinforce(rollout_steps=64), "matrix", steps=128, quiet=True)
    assert isinstance(covey.load(run)._file.learned["all"].algorithm, own.Reinforce)
    assert "policy_loss" in covey.resume(run, steps=256, quiet=True).metrics[-1]
    assert registry.algorithm_class("mappo") is covey.MAPPO
    monkeypatch.setattr(registry, "_own_algorithms", lambda name: [])  # as in a program that has not imported it
    with pytest.raises(covey.InputError, match=r"a class of your own \(support.own:Reinforce\)"):
        covey.load(run)


@pytest.mark.ci
def test_a_warm_start_takes_the_critic_from_a_checkpoint_of_format_1(capfd):
    source = STORED / "format-1" / "unshared-mappo"
    options = {"algo_options": {"lr": 1e-30, "minibatches": 1}, "env_options": {"continuous_actions": True}}
    run = covey.train("mappo", "reference", init=source, config=source / "config.toml", steps=20, **options)
    assert "with all that was learned beside it" in capfd.readouterr().err
    old, new = (load_arrays(max(Path(each, "checkpoints").iterdir()))[0] for each in (source, run))
    name = "state/learners/all/weights/critic/network/roles/0/head/weight"
    np.testing.assert_array_equal(new[name], old[name])
