"""A project's environment is imported whatever its layout, and with its own modules as they are now."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.hosted import Toy
from support.projects import opened, paying, write

import covey
from covey.envs.factories import Factory
from covey.envs.python_env import InstanceIndex, build
from covey.user_code.callers_modules import keeping_imports
from covey.user_code.projects import ADDED_FOLDERS

pytestmark = pytest.mark.usefixtures("brief_probe")
REGISTER = "import gymnasium\ngymnasium.register('Shop-v0', entry_point='shop.sim:Shop', order_enforce=False)"
SHOP = """
import gymnasium, numpy as np
from shop.rules import PAY

class Shop(gymnasium.Env):
    observation_space, action_space, pay = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2), PAY
    def reset(self, seed=None, options=None):
        return np.float32([0]), {}
    def step(self, action):
        return np.float32([1]), PAY, True, False, {}
"""
# Each is the name, the environment's file and its import, the file that it imports, and any other files.
LAYOUTS = {
    "named like its namespace package": ("", "market/env/market.py", "market.rules", "market/rules.py", []),
    "named like its package": ("", "bazaar/bazaar.py", "bazaar.rules", "bazaar/rules.py", ["bazaar/__init__.py"]),
    "beside a namesake": ("", "mall/env/sim.py", "mall.rules", "mall/rules.py", ["mall/env/mall.py"]),
    "named like a standard module": ("", "a/sched.py", "rules", "a/rules.py", []),
    "in a package named like one": ("", "code/env.py", ".rules", "code/rules.py", ["code/__init__.py"]),
    "in a folder with a dot": ("", "v1.0/env.py", ".rules", "v1.0/rules.py", []),
    "below its root": ("", "envs/deep/env.py", "rules", "rules.py", []),
    "beside src": ("", "scripts/env.py", "town.rules", "src/town/rules.py", ["src/town/__init__.py"]),
    "a module in src": ("farm.env:make", "src/farm/env.py", "farm.rules", "src/farm/rules.py", []),
    "a module": ("mill:make", "mill.py", "rules", "rules.py", []),
}


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def pay_of(name):
    return Factory(name)().pay


@pytest.mark.parametrize(("name", "file", "module", "helper", "others"), LAYOUTS.values(), ids=LAYOUTS)
def test_two_versions_of_a_project_each_run_their_own_code_and_an_edit_is_seen(
    name, file, module, helper, others, monkeypatch, tmp_path
):
    name, identities = name or f"{file}:make", []
    for version, pay in (("v1", 1), ("v2", 2), ("v1", 1), ("v1", 3)):
        files = {file: paying(f"from {module} import PAY"), helper: f"PAY = {pay}", **dict.fromkeys(others, "")}
        write(files, tmp_path / version)
        monkeypatch.chdir(tmp_path / version)
        assert pay_of(name) == pay
        identities.append(opened(name).identity)
    assert identities[0] == identities[2]
    assert len({repr(identity) for identity in identities}) == 3


def test_a_file_named_like_its_package_whose_root_is_on_the_path(monkeypatch):
    write({"souk/souk.py": paying("from souk.rules import PAY"), "souk/__init__.py": "", "souk/rules.py": "PAY = 4"})
    monkeypatch.syspath_prepend(Path.cwd())
    assert pay_of("souk/souk.py:make") == 4


def test_a_file_named_like_a_standard_module_does_not_hide_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    write({"colorsys.py": paying("import colorsys", "colorsys.ONE_THIRD")})
    assert pay_of("colorsys.py:make") == 1 / 3


def test_a_helper_that_is_imported_late_or_by_a_computed_name_is_the_projects_own():
    late = "from support.hosted import Toy\ndef make():\n    return Toy(pay=__import__('ru' + 'les').PAY)"
    for version, pay in (("v1", 1), ("v2", 2), ("v2", 3)):
        write({"env.py": late, "rules.py": f"PAY = {pay}"}, version)
        assert pay_of(f"{version}/env.py:make") == pay


def test_a_call_leaves_the_programs_own_imports_as_they_were(monkeypatch):
    late = "def make():\n    import tariff, duty\n    return tariff.make(duty.PAY)"
    for folder, pay in (("mine", 1), ("v2", 2)):
        tariff = f"from support.hosted import Toy\ndef make(duty=0):\n    return Toy(pay=0, offset={pay} + duty)"
        write({"env.py": late, "tariff.py": tariff, "duty.py": f"PAY = {10 * pay}"}, folder)
    monkeypatch.syspath_prepend(Path("mine").resolve())
    own, path = importlib.import_module("tariff"), [entry for entry in sys.path if entry not in ADDED_FOLDERS]
    unit = covey.evaluate("random", own.make, episodes=1).mean_return
    for _ in range(2):
        assert covey.evaluate("random", "v2/env.py:make", episodes=1).mean_return == 22 * unit
        assert (importlib.import_module("tariff"), importlib.import_module("duty").PAY) == (own, 10)
        assert sys.path[: len(path)] == path
    with keeping_imports:  # as in a study of both
        opened("v2/env.py:make")
        assert opened(own.make).name == f"{own.__file__}:make"
    write({"mine/tariff.py": tariff})
    assert covey.evaluate("random", "mine/env.py:make", episodes=1).mean_return == 12 * unit
    assert importlib.reload(own) is own


def test_a_package_in_the_working_folder_can_register_an_id():
    write({"shop/__init__.py": REGISTER, "shop/sim.py": SHOP, "shop/rules.py": "PAY = 1.0"})
    first = opened("gymnasium:shop:Shop-v0")
    assert first.import_folder == str(Path.cwd())
    write({"shop/rules.py": "PAY = 2.0"})
    assert opened("gymnasium:shop:Shop-v0").identity != first.identity
    assert Factory("gymnasium:shop:Shop-v0")().unwrapped.pay == 2


def test_an_id_of_the_old_gym_is_answered_with_its_class(monkeypatch):
    spec = SimpleNamespace(entry_point="oldshop.sim:Shop", kwargs={"size": 3}, max_episode_steps=20)
    monkeypatch.setitem(sys.modules, "gym.envs.registration", SimpleNamespace(registry={"Old-v0": spec}))
    write({"oldshop/__init__.py": ""})
    with pytest.raises(covey.InputError, match="class instead: oldshop.sim:Shop --env.size=3 --time-limit 20$"):
        opened("gymnasium:oldshop:Old-v0")


class Configured(Toy):
    def __init__(self, config=None):
        super().__init__(pay=config.get("pay", 5))
        self.index = config.worker_index, config.vector_index, config.num_workers


def test_a_config_that_has_a_default_is_given_a_dict_with_the_instances_index():
    env = build(Factory(Configured), InstanceIndex(3, 1, 4))
    assert (env.pay, env.index) == (5, (3, 1, 4))


def test_a_config_whose_absence_means_something_is_left_out():
    assert Factory(lambda config=None: 7 if config is None else config["size"])() == 7
    assert Factory(lambda config={"size": 8}: (config["size"], config.worker_index))() == (8, 0)


def test_a_subclass_of_rllibs_class_gets_a_dict_even_if_it_could_be_built_without():
    class MultiAgentEnv:
        def __init__(self, config=None):
            self.config = config

    assert Factory(MultiAgentEnv)().config.worker_index == 0
