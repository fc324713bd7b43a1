import pytest

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.storage.config_files import read_toml
from covey.training.settings import RunSettings


def plan(algo="mappo", env="spread", config=None):
    return make_plan(algo, env, SettingsLayer.from_config(config), SettingsLayer())


@pytest.mark.parametrize("written", ["2e6", "2M", "2m", "2_000_000", "2,000,000", "2000k", " 2000000 ", 2e6, "0.002B"])
def test_counts_as_people_write_them(written):
    steps = RunSettings(steps=written).steps
    assert (steps, type(steps)) == (2_000_000, int)


def test_text_becomes_the_declared_type():
    settings = covey.MAPPO(recurrent="false", lr="1e-3", hidden="32,16", activation="Tanh")
    assert (settings.recurrent, settings.lr, settings.hidden, settings.activation) == (False, 1e-3, (32, 16), "tanh")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algo": {"lr": -1}}, "lr must be above 0, not -1"),
        ({"algo": {"lr": "nan"}}, "lr must be a finite number"),
        ({"algo": {"lr": "0,5"}}, "lr must be a finite number"),
        ({"algo": {"gamma": 1.5}}, "at least 0 and at most 1"),
        ({"algo": {"epochs": True}}, "epochs must be a whole number"),
        ({"algo": {"hidden": []}}, "at least one width"),
        ({"algo": {"hidden": [64, 0]}}, "each entry is at least 1"),
        ({"algo": {"recurrent": "maybe"}}, "true or false"),
        ({"algo": {"gama": 0.5}}, "Did you mean 'gamma'"),
        ({"algo": {"minibatches": 10**6}}, "Lower --algo.minibatches"),
        ({"algo": {"num_envs": 10**10}}, "GB of memory"),
        ({"run": {"steps": 1.5}}, "steps must be a whole number"),
        ({"run": {"eval_episodes": 0}}, "at least 1"),
        ({"run": {"workers": 2}}, "this is a JAX environment"),
        ({"run": {"device": "gpu"}}, "--device cpu"),
        ({"env": {"local_ration": 1}}, "Did you mean 'local_ratio'"),
        ({"env": {"N": 100_000}}, "GB of memory"),
    ],
)
def test_bad_values_are_refused_with_the_mend(arguments, message):
    with pytest.raises(covey.InputError, match=message):
        make_plan("mappo", "spread", SettingsLayer(), SettingsLayer(**arguments))


@pytest.mark.parametrize(
    ("algo", "env", "message"),
    [
        ("mapo", "spread", "Did you mean 'mappo'"),
        ("mappo", "sprad", "Did you mean 'spread'"),
        ("seac", "speaker-listener", "Use iac or mappo"),
        ("random", "spread", "No team would learn"),
        ("adversary=ippo", "tag", "Nobody plays team 'agent'"),
        ("adversery=ippo,agent=ippo", "tag", "Did you mean 'adversary'"),
    ],
)
def test_bad_names_are_refused_with_the_mend(algo, env, message):
    with pytest.raises(covey.InputError, match=message):
        plan(algo, env)


def test_defaults_then_preset_then_config_then_arguments():
    config = SettingsLayer.from_config({"algo": {"epochs": 7, "clip": 0.3}})
    chosen = make_plan(covey.MAPPO(clip=0.1), "spread", config, SettingsLayer()).assignment.members[0].algorithm
    assert chosen.num_envs == 64 != covey.MAPPO().num_envs
    assert (chosen.max_grad_norm, chosen.epochs, chosen.clip) == (0.5, 7, 0.1)


def test_a_teams_own_setting_beats_one_for_all():
    arguments = SettingsLayer(algo={"lr": 0.1, "critic": "agent", "agent": {"lr": 0.2}})
    chasers, prey = (
        member.algorithm
        for member in make_plan("adversary=mappo,agent=ippo", "tag", SettingsLayer(), arguments).assignment.members
    )
    assert (chasers.lr, chasers.critic, prey.lr) == (0.1, "agent", 0.2)


def test_the_batch_does_not_depend_on_the_number_of_environments():
    assert {covey.MAPPO(num_envs=count).rollout_shape for count in (1, 64)} == {(2048, 1), (32, 64)}


TEXT = (
    "steps =\xa02M  # enough\nkeep_at = [500k, 1M]\n\n[algo]\nlr = 1e-3\nrecurrent = True\n\n[env]\nmax-cycles = 30\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_config_files_as_people_save_them(tmp_path, encoding, newline):
    (tmp_path / "config.toml").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    config = plan(config="config.toml").config()
    assert (config["steps"], config["keep_at"]) == (2_000_000, (500_000, 1_000_000))
    assert (config["algo"]["lr"], config["algo"]["recurrent"], config["env"]["max_cycles"]) == (1e-3, True, 30)


@pytest.mark.parametrize("quotes", ['"""', "'''"])
def test_the_strings_of_a_config_are_left_as_they_are(tmp_path, quotes):
    layout = "a\xa0b # it's\nsteps = 2M\nwalls = True\nat = [1k]\n"
    text = f'# {quotes}\nname = "a \\" #\xa0"\nlayout = {quotes}\n{layout}{quotes}\xa0\nsteps = 2M\n'
    (tmp_path / "config.toml").write_text(text, "utf-8")
    assert read_toml(tmp_path / "config.toml") == {"name": 'a " #\xa0', "layout": layout, "steps": "2M"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr = 1e-3", r"under \[algo\]"),
        ("setps = 5", "Did you mean 'steps'"),
        ("[algos]\nlr = 1", "Did you mean 'algo'"),
        ("steps: 5", "not valid TOML.*line 1"),
        ("format = 99", "Upgrade Covey"),
    ],
)
def test_a_wrong_config_names_its_fault(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(covey.InputError, match=message):
        plan(config="config.toml")


@pytest.mark.parametrize(
    ("steps", "given", "expected"),
    [("1M", {}, 2048), ("60k", {}, 512), ("10k", {}, 256), (100, {}, 64), (100, {"rollout_steps": 2048}, 2048)],
)
def test_a_short_run_gets_shorter_rollouts_unless_told(steps, given, expected):
    chosen = make_plan("ippo", "two-step", SettingsLayer(), SettingsLayer({"steps": steps}, given))
    assert chosen.config()["algo"]["rollout_steps"] == expected
