"""A method is one file, and a copy of that file is the same method."""

import sys

import pytest
from support.algorithms import CASES, copy_of
from support.runs import assert_same_run

import covey
from covey.config.settings.defaults import preset_for
from covey.core import Preset
from covey.registry import ALGORITHMS, TASKS, algorithm_class, task_class


@pytest.fixture(autouse=True)
def _forget_namesakes():
    """A stored run may be looked up by its class's name, which other tests must not find here."""
    yield
    for module in [module for name, module in sys.modules.items() if "same_" in name]:
        for kind in vars(module).values():
            if isinstance(kind, type) and kind.__module__ == module.__name__ and "name" in vars(kind):
                kind.name = "forgotten"


def presets_of(kind):
    return [preset for base in kind.__mro__ for preset in vars(base).get("presets", ())]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_preset_names_real_tasks_and_gives_valid_settings(name):
    kind = algorithm_class(name)
    for preset in presets_of(kind):
        for task in preset.tasks or [""]:
            of_task = task_class(task).options() if task else {}
            assert not task or preset.when.keys() <= {*kind.options(), *of_task, "has_set_network", "has_images"}
            values = preset_for(kind, task, preset.when)
            assert kind(**values.algo).given() or values.run


@pytest.mark.parametrize("renamed", [True, False], ids=["renamed", "not renamed"])
def test_a_copy_has_the_defaults_and_presets_of_the_original(renamed):
    for name in ALGORITHMS if renamed else ["mappo", "happo"]:
        original, copy = algorithm_class(name), algorithm_class(copy_of(name, renamed))
        assert not issubclass(copy, original)
        assert algorithm_class(name) is original
        assert copy().values() == original().values()
        assert [preset_for(copy, task, {}) for task in TASKS] == [preset_for(original, task, {}) for task in TASKS]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(case.name, marks=pytest.mark.ci if case.name == "mappo" else pytest.mark.slow)
        for case in CASES
        if case.name not in ("sable", "magpo", "klent")  # none of whose presets names a small task
    ],
)
def test_a_copy_trains_bit_for_bit_as_the_original_on_a_task_with_a_preset(name):
    """The contracts show the same on a task without one."""
    task = next(preset.tasks[0] for preset in presets_of(algorithm_class(name)) if set(preset.tasks) - {"battle"})
    options = {"update_every": 32} if "update_every" in algorithm_class(name).options() else {}  # for speed
    settings = {"steps": 4000, "eval_episodes": 2, "algo_options": options, "quiet": True}
    runs = [covey.train(each, task, **settings) for each in (name, copy_of(name, False))]
    assert_same_run(*runs)


def test_a_variant_inherits_presets_and_its_own_defaults_win():
    class Variant(covey.MAPPO):
        name = "variant"
        presets = (Preset("spread", epochs=7), Preset("tag", epochs=9))
        gamma: float = 0.5

    original = preset_for(covey.MAPPO, "spread", {})
    assert original.algo.pop("gamma") == 0.8
    assert preset_for(Variant, "spread", {}) == (original.run, original.algo | {"epochs": 7})


def test_a_misspelled_setting_in_a_preset_is_refused():
    class Misspelled(covey.MAPPO):
        name = "misspelled"
        presets = (Preset("spread", epoch=7),)

    with pytest.raises(covey.InputError, match=r"preset of Misspelled 'epoch'.*epochs"):
        covey.train(Misspelled, "spread")


def test_a_hook_under_its_former_name_is_refused_and_not_ignored():
    class Former(covey.VDN):
        def fitted(self, team, shape, steps, memory):
            return self

    with pytest.raises(covey.InputError, match="Rename it to `adapt_to_task`"):
        Former()
