"""A folder of episodes: who may write it, what it says of itself, and which runs may learn from it."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from mpe2 import simple_spread_v4
from support.hosted import Toy
from support.logs import Colours, Fragile, Remote, Rivals, arrays, toy_logs
from support.projects import paying, write
from support.stored import STORED, logged_episode

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.data.folder import data_digest


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def plan_clone(env, options=None, data="data", **settings):
    return make_plan("bc", env, SettingsLayer(), SettingsLayer({"data": data, **settings}, {}, options or {}))


def stop_recording(monkeypatch, how):
    with monkeypatch.context() as patch, pytest.raises(covey.RunError if how == "crash" else KeyboardInterrupt):
        patch.setenv("FRAGILE", how)
        covey.record("random", "data", Fragile, episodes=20)
    assert len(list(Path("data").glob("*.npz"))) == 8


@pytest.mark.parametrize("how", ["crash", "interrupt"])
def test_a_recording_that_was_stopped_is_finished_by_the_same_call(monkeypatch, how):
    stop_recording(monkeypatch, how)
    first_file = Path("data/episode-000000.npz").stat()
    covey.record("random", "data", Fragile, episodes=20)
    assert contents("data") == contents(covey.record("random", "whole", Fragile, episodes=20))
    assert len(contents("data")) == 21
    assert Path("data/episode-000000.npz").stat().st_mtime_ns == first_file.st_mtime_ns


def test_a_recording_of_a_jax_environment_goes_on_from_its_first_missing_episode(monkeypatch):
    def save_two(path, **named):
        if path.name == "episode-000002.npz":
            raise KeyboardInterrupt
        save(path, **named)

    save, options = np.savez_compressed, {"episodes": 5, "env_options": {"max_cycles": 2}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(np, "savez_compressed", save_two)
        covey.record("random", "data", "spread", **options)
    folders = [covey.record("random", name, "spread", **options) for name in ("data", "whole")]
    assert contents(folders[0]) == contents(folders[1])


def test_an_unfinished_recording_is_kept_from_another_command_but_may_be_made_shorter(monkeypatch):
    stop_recording(monkeypatch, "interrupt")
    before = contents("data")
    for other in ({"seed": 1}, {"env_options": {"pay": 2.0}}, {"env": Toy}):
        with pytest.raises(covey.InputError, match="holds an unfinished recording with another"):
            covey.record("random", "data", **{"env": Fragile} | other)
    with pytest.raises(covey.InputError, match="holds an unfinished recording with another"):
        covey.write_episodes(toy_logs(), "data", Fragile)
    assert contents("data") == before
    assert len(contents(covey.record("random", "data", Fragile, episodes=3))) == 4


def test_a_failed_recording_starts_again_if_its_options_have_changed(monkeypatch):
    stop_recording(monkeypatch, "crash")
    covey.record("random", "data", Fragile, episodes=9, env_options={"length": 2})
    assert [len(arrays("data", number)["agent_0/reward"]) for number in range(9)] == [2] * 9


def test_logs_that_were_refused_halfway_can_be_written_again():
    with pytest.raises(covey.InputError, match="Episode 3"):
        covey.write_episodes([*toy_logs(3), None], "data", Toy)
    covey.write_episodes(toy_logs(2), "data", Toy)
    assert contents("data") == contents(covey.write_episodes(toy_logs(2), "whole", Toy))


def test_of_two_writers_to_one_folder_only_one_succeeds():
    def logs_while_another_starts():
        yield from toy_logs()
        with pytest.raises(covey.InputError, match="Another process.* is writing"):
            covey.write_episodes(toy_logs(3), "first", Toy)
        yield from toy_logs()

    def logs_after_another_has_finished():
        covey.write_episodes(toy_logs(2), "second", Toy)
        yield from toy_logs(3)

    assert len(contents(covey.write_episodes(logs_while_another_starts(), "first", Toy))) == 3
    with pytest.raises(covey.InputError, match="not an empty folder"):
        covey.write_episodes(logs_after_another_has_finished(), "second", Toy)
    assert len(contents("second")) == 3


def test_a_recording_holds_no_secret_and_no_local_path(tmp_path):
    options = {"api_key": "open-sesame", "map_file": str(tmp_path / "town.xml")}
    text = (covey.record("random", "data", Remote, episodes=1, env_options=options) / "about.json").read_text()
    assert json.loads(text)["options"] == {"api_key": "'<secret>'", "map_file": "'.../town.xml'"}
    plan_clone(Remote, {"api_key": "another-key", "map_file": "/elsewhere/town.xml"})


def test_bc_refuses_episodes_of_other_options_or_another_environment_until_it_is_told_to_go_on():
    covey.write_episodes(toy_logs(), "data", Toy, env_options={"offset": 1.0})
    for options, message in (({}, "offset was 1.0, and here it is 0.0"), ({"offset": 1, "pay": 2}, "pay was 1.0")):
        with pytest.raises(covey.InputError, match=f"{message}.*--allow-other-env"):
            plan_clone(Toy, options)
    with pytest.raises(covey.InputError, match="come from support.hosted:Toy.*--allow-other-env"):
        plan_clone(Remote)
    assert plan_clone(Toy, allow_other_env=True).settings.data
    with pytest.raises(covey.InputError, match="max_cycles was 5, and here it is 25"):
        plan_clone("spread", data=STORED / "format-2" / "recording")


@pytest.mark.parametrize(
    "env",
    [simple_spread_v4.parallel_env, "mpe2.simple_spread_v4:parallel_env", lambda: simple_spread_v4.parallel_env()],
)
def test_an_environment_under_another_of_its_names_is_the_same(env):
    covey.write_episodes([logged_episode(0)], "data", "mpe2.simple_spread_v4")
    assert plan_clone(env).settings.data


def test_bc_refuses_episodes_of_other_code_or_another_time_limit():
    for version, pay in (("v1", 1), ("v2", 2), ("copy", 1)):
        source = paying("from rules import PAY") + "def hard(): return make()"
        write({"env.py": source, "rules.py": f"PAY = {pay}"}, version)
    covey.record("random", "data", "v1/env.py:make", episodes=1, time_limit=3)
    for env, limit, message in (
        ("v2/env.py:make", 3, "another version of the environment"),
        ("v1/env.py:hard", 3, "come from env.py:make"),
        ("v1/env.py:make", 0, "Give --time-limit 3"),
    ):
        with pytest.raises(covey.InputError, match=f"{message}.*--allow-other-env"):
            plan_clone(env, time_limit=limit)
    assert plan_clone("copy/env.py:make", time_limit=3).settings.data


def test_a_file_among_the_options_counts_by_its_contents_and_not_by_its_path(tmp_path):
    write({"maps/town.xml": "roads", "other/town.xml": "rivers"})
    covey.write_episodes(toy_logs(), "data", Remote, env_options={"map_file": str(tmp_path / "maps/town.xml")})
    assert plan_clone(Remote, {"map_file": "maps/town.xml"}).settings.data
    with pytest.raises(covey.InputError, match="town.xml has changed"):
        plan_clone(Remote, {"map_file": "other/town.xml"})


def test_an_earlier_releases_recording_is_kept_and_the_refusal_says_what_to_do():
    before = contents(shutil.copytree(STORED / "format-2" / "recording", "data"))
    with pytest.raises(covey.InputError, match=f"holds {len(before) - 1} recorded episodes.*Delete the folder"):
        covey.record("random", "data", "spread")
    assert contents("data") == before


def test_options_that_are_only_spelled_otherwise_are_the_same():
    covey.write_episodes(toy_logs(), "data", Remote, env_options={"size": [1, 2], "horizon": np.inf})
    assert plan_clone("support.logs:Remote", {"render_mode": "rgb_array"}).settings.data


@pytest.mark.parametrize(
    ("kept", "options", "message"),
    [((), {}, "no actions, so"), (["agent_0"], {"share_weights": False}, "no actions of 'agent_1'")],
)
def test_bc_refuses_logs_in_which_a_network_has_no_action_to_learn_from(kept, options, message):
    logs = toy_logs(2)
    for step in (step for log in logs for step in log[:-1]):
        step["actions"] = {agent: step["actions"][agent] for agent in kept}
    with pytest.raises(covey.InputError, match=message):
        covey.train(
            "bc", Toy, data=covey.write_episodes(logs, "data", Toy), algo_options=options, out="run", quiet=True
        )
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["episode-000001.npz", "about.json"])
def test_a_dead_link_is_named(name):
    link = covey.write_episodes(toy_logs(2), "data", Toy) / name
    link.unlink()
    link.symlink_to("gone")
    with pytest.raises(covey.InputError, match=f"Cannot read .*{name}"):
        covey.train("bc", Toy, data="data", quiet=True)


def test_a_member_that_is_text_is_named():
    with zipfile.ZipFile(covey.write_episodes(toy_logs(), "data", Toy) / "episode-000000.npz", "a") as file:
        file.writestr("agent_0/reward", "1, 1, 1, 1, 1")
    with pytest.raises(covey.InputError, match="000000.npz holds 'agent_0/reward', which is not a NumPy array"):
        covey.train("bc", Toy, data="data", quiet=True)


def test_the_digest_of_data_is_that_of_its_contents():
    digests, found = [], arrays(covey.write_episodes(toy_logs(), "data", Toy))
    for reward in (1, 2, 1):
        np.savez("data/episode-000000.npz", **found | {"agent_0/reward": np.full(5, reward)})
        digests.append(data_digest(Path("data")))
    assert digests[0] == digests[2] != digests[1]


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Rivals, {}),
        pytest.param(Colours, {}, marks=pytest.mark.ci),
        pytest.param(Rivals, {"share_weights": False, "recurrent": True}, marks=pytest.mark.slow),
    ],
)
def test_a_clone_of_a_two_player_game_starts_self_play(env, options):
    small = {"hidden": (16,), "num_envs": 10, "rollout_steps": 100} | options
    data = covey.write_episodes(toy_logs(20, env), "data", env)
    clone = covey.load(covey.train("bc", env, data=data, steps=1000, algo_options=small, out="clone", quiet=True))
    still = {"lr": 1e-12, "num_envs": 2, "rollout_steps": 10, "minibatches": 1}
    started = covey.load(
        covey.train("ippo", env, init="clone", self_play=True, steps=10, algo_options=still, quiet=True)
    )
    first = env.possible_agents[0]
    for cue in (0, 1):
        seen = dict.fromkeys(env.possible_agents, np.float32([cue, 1]))
        ours, theirs = started.probabilities(seen), clone.probabilities(seen)
        np.testing.assert_allclose(ours[first], theirs[first], atol=0.02)
        assert min(each[cue] for each in ours.values()) > 0.9
