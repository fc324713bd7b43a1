"""A result's identity is that of what ran, and results of unlike or unknown identity are not pooled or reused."""

import copy
import functools
import importlib
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.hosted import Toy
from support.projects import TINY, opened, paying, write

import covey
from covey.config.environments.identity import identify_environment
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.storage.folder import RunFolder
from covey.studies.design import make_cells
from covey.studies.final_scores import write_final_score
from covey.studies.labels import Labelled, assign_labels
from covey.studies.manifest import environment_of, method_of, require_same_dependencies

SCORE = {"steps": 1, "episodes": 1, "metrics": {}, "side": "all", "teams": {"all": {"mean_return": 0}}}


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@functools.cache
def plain_config():
    return make_plan("ippo", "support.hosted:Toy", SettingsLayer(), SettingsLayer()).config()


def config_of(env, **options):
    source = opened(env, **options)
    return plain_config() | {"environment": source.name, "env": dict(source.options), "digests": source.identity}


def labels(*configs):
    runs = [Labelled(copy.deepcopy(config)) for config in configs]
    assign_labels(runs)
    return [run.task for run in runs]


def pattern(*configs):
    """For each run, the first run with which a report pools it."""
    found = labels(*configs)
    return [found.index(label) for label in found]


def give_study(env, algo="ippo", /, **design):
    """What `study` checks before it trains. Its one run then counts as finished."""
    (cell,) = make_cells({"algos": [algo], "envs": {"task": env}, "seeds": 1, **design})
    require_same_dependencies(Path("study"), {"task": environment_of(cell), f"task/{algo}": method_of(cell)})
    RunFolder(Path("study", cell.folder)).write_config(config_of(env, **cell.config["env"]))
    write_final_score(Path("study", cell.folder), SCORE)


def closure(pay):
    return lambda: Toy(pay=float(np.sum(pay)))


@pytest.mark.parametrize(
    "make",
    [closure, lambda pay: closure(np.full(3, pay)), lambda pay: functools.partial(Toy, pay=pay)],
    ids=["closure", "array", "partial"],
)
def test_a_factory_from_python_is_known_by_the_values_that_it_holds(make):
    assert pattern(*(config_of(make(pay)) for pay in (1, 100, 1))) == [0, 1, 0]
    give_study(make(1))
    give_study(make(1))
    with pytest.raises(covey.InputError, match="The environment, python:.* has changed"):
        give_study(make(100))


def test_two_lambdas_are_two_tasks():
    assert pattern(config_of(lambda: Toy(pay=1)), config_of(lambda: Toy(pay=100))) == [0, 1]


def test_a_scripts_seed_is_no_part_of_its_environment():
    def from_script(pay, seed):
        script = {"Toy": Toy, "args": SimpleNamespace(pay=pay, seed=seed), "seed": seed, "__name__": "__main__"}
        exec("def make():\n    env = Toy(pay=args.pay)\n    env.seed = 0\n    return env", script)
        return config_of(script["make"])

    assert pattern(from_script(1, 0), from_script(1, 1), from_script(2, 0)) == [0, 0, 2]


def test_a_seed_whose_profile_was_revised_stays_in_its_cell():
    config = plain_config()
    revised = config | {"profile": config["profile"] | {"discount": 0.5}, "algo": config["algo"] | {"gamma": 0.5}}
    runs = [Labelled(own, "toy", "ippo", Path("study")) for own in (config, revised)]
    assign_labels(runs)
    assert [run.method for run in runs] == ["ippo", "ippo"]


def test_what_cannot_be_identified_is_neither_pooled_nor_reused():
    lock = threading.Lock()

    def make():
        return lock and Toy()

    assert pattern(config_of(make), config_of(make)) == [0, 1]
    earlier = config_of(make) | {"digests": {}}
    assert pattern(earlier, earlier) == [0, 1]
    give_study(make)
    with pytest.raises(covey.InputError, match="cannot be compared"):
        give_study(make)


def test_an_option_that_cannot_be_stored_counts_by_its_value():
    assert pattern(*(config_of(Toy, pay=np.float32(pay)) for pay in (1, 2, 1))) == [0, 1, 0]


def test_a_class_and_its_name_are_one_environment_and_an_earlier_run_joins_them():
    config = config_of(Toy)
    earlier = config | {"digests": {"environment": config["digests"]["environment"]}}
    assert pattern(config, config_of("support.hosted:Toy"), earlier) == [0, 0, 0]


@pytest.mark.parametrize(
    "values",
    [(1.0000001, 1.0000002), (1, "1"), ([[1, 2], [3]], [[1], [2, 3]]), ("/home/ann/a/n.xml", "/home/ann/b/n.xml")],
)
def test_options_that_look_alike_are_not_pooled(values):
    found = labels(*(plain_config() | {"env": {"x": value}} for value in (*values, values[0])))
    assert found[0] == found[2] != found[1]
    assert "ann" not in str(found)


def test_no_digest_depends_on_a_secret():
    first, second = (identify_environment(functools.partial(Toy, api_key=key), {}) for key in ("k3y-one", "k3y-two"))
    assert first == second


def test_the_identity_of_a_module_that_the_program_imported_is_that_of_the_code_in_memory(monkeypatch):
    write({"held.py": paying("import held_rules", "held_rules.PAY"), "held_rules.py": "PAY = 1"})
    monkeypatch.syspath_prepend(Path.cwd())
    held = importlib.import_module("held")
    before = opened(held.make).identity
    write({"held_rules.py": "PAY = 100"})
    assert opened(held.make).identity == before
    held.held_rules.PAY = 5
    assert opened(held.make).identity != before


def test_a_study_and_a_report_notice_a_new_version_of_the_environments_package(monkeypatch):
    def install(version):
        metadata = f"Metadata-Version: 2.1\nName: city-sim\nVersion: {version}\n"
        files = {"city_sim-0.dist-info/METADATA": metadata, "city_sim-0.dist-info/top_level.txt": "citysim"}
        write(files | {"citysim.py": paying("", "1")}, "site-packages")
        monkeypatch.syspath_prepend(Path("site-packages").resolve())
        return config_of("citysim:make"), config_of("wrapper.py:make")

    write({"wrapper.py": "from citysim import make"})
    old = install("1.0")
    give_study("citysim:make")
    new = install("2.0")
    assert pattern(old[0], new[0]) == pattern(old[1], new[1]) == [0, 1]
    with pytest.raises(covey.InputError, match="came from city-sim 1.0 and comes from city-sim 2.0"):
        give_study("citysim:make")


def test_a_study_notices_new_data():
    write({"data/episode-000000.npz": "one"})
    give_study("support.hosted:Toy", "bc", data="data")
    give_study("support.hosted:Toy", "bc", data="data")
    write({"data/episode-000001.npz": "two"})
    with pytest.raises(covey.InputError, match="The data, data, has changed"):
        give_study("support.hosted:Toy", "bc", data="data")


def test_a_study_notices_a_file_that_the_environment_reads_and_not_one_that_it_writes():
    source = (
        "from support.hosted import Toy\ndef make(net, notes):\n    print(1, file=open(notes, 'a'))\n    return Toy()"
    )
    write({"env.py": source, "net.xml": "roads", "notes.txt": ""})
    design = {"env": {"net": "net.xml", "notes": "notes.txt"}}
    for _ in range(3):
        give_study("env.py:make", **design)
    write({"net.xml": "rails"})
    with pytest.raises(covey.InputError, match="file net.xml has changed"):
        give_study("env.py:make", **design)


@pytest.mark.slow
def test_a_study_of_two_versions_trains_each_with_its_own_helper():
    for version, pay in (("v1", 1), ("v2", 100)):
        write({"envs/env.py": paying("from rules import PAY"), "rules.py": f"PAY = {pay}"}, version)
    done = covey.study("ippo", ["v1/envs/env.py:make", "v2/envs/env.py:make"], out="study", seeds=1, episodes=8, **TINY)
    low, high = (RunFolder(run).read_metrics()[0]["return"] for run in done.runs)
    assert high == pytest.approx(100 * low, rel=0.5)
