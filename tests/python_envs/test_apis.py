"""Each API is recognised, played as its own loop plays it, and learned."""

import functools
import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pettingzoo
import pytest
from support import apis
from support.algorithms import CASES
from support.apis import CHOICE, EVERY_API, NAMES, ROUNDS, VIEW, Lists, RLlib, RLlibTurns, Turns
from support.rows import episode, rows, source, vectors
from support.runs import assert_same_run, covey_process, stop_at

import covey
from covey.api.checking import check
from covey.envs.factories import Factory
from covey.training.settings import EnvSettings

pytestmark = pytest.mark.usefixtures("brief_probe")
QUICK = {"algo_options": CASES[0].small, "eval_episodes": 8, "quiet": True}
probed = functools.cache(source)
ONE_OF_EACH_KIND = (RLlibTurns, apis.OneHotLists, apis.PyMARL, apis.OnlyLast)


@pytest.mark.parametrize("api", EVERY_API)
@pytest.mark.parametrize("play_seed", [0, 1, 2])
def test_an_api_agrees_with_its_own_loop(api, play_seed):
    found, (seed, actions, played) = probed(api), episode(api, seed=play_seed)
    assert found.probe.kind == api.kind
    waiting = iter(actions)

    def repeat(seen, masks=None):
        return next(waiting) if isinstance(seen, Mapping) else list(next(waiting).values())

    moves, places = list(Factory(api)().play(repeat, seed)), found.spec.places
    assert len(moves) == len(played) - 1
    for move, before, after in zip(moves, played, played[1:], strict=False):
        assert np.flatnonzero(before.acting).tolist() == [places[str(agent)] for agent in move.seen]
        for agent, seen in move.seen.items():
            assert vectors(before)[places[str(agent)]].tolist() == seen.tolist()
            assert before.mask[places[str(agent)], 0].tolist() == list(move.masks.get(agent, [True] * 3))
        rewards = {str(agent): reward for agent, reward in move.rewards.items()}
        assert after.reward.tolist() == [rewards.get(agent, 0) for agent in found.spec.agents]
        assert ("terminated" if after.terminal else "truncated" if after.last else "") == move.ending


@pytest.mark.parametrize(
    "api",
    [pytest.param(each, marks=pytest.mark.ci if each in ONE_OF_EACH_KIND else pytest.mark.slow) for each in EVERY_API],
)
def test_an_api_is_learned_and_the_policy_plays_in_its_own_loop(api):
    run = covey.train("mappo", api, steps=6000, **QUICK)
    assert run.evaluation.mean_return == ROUNDS
    policy = covey.load(run)
    assert sum(sum(move.rewards.values()) for move in Factory(api)().play(policy.act, 7)) == 2 * ROUNDS


@pytest.mark.parametrize("name", [pytest.param("iql", marks=pytest.mark.ci), "iddpg"])
def test_a_reward_that_arrives_during_a_wait_reaches_the_move_that_earned_it(name):
    """The first agent is paid after the second has moved. While it waits, it sees nothing of its own move."""
    small = next(case.small for case in CASES if case.name == name)
    options = {key: value for key, value in small.items() if key != "sequence_length"}
    run = covey.train(name, RLlibTurns, steps=8000, algo_options=options | {"gamma": 0.7}, eval_episodes=8, quiet=True)
    assert run.evaluation.mean_return == ROUNDS
    with pytest.raises(covey.InputError, match="wait for their turns.*sequence-length"):
        covey.train(name, RLlibTurns, algo_options={"sequence_length": 1})


def test_a_waiting_player_is_observed_only_on_request():
    blind, observed = (
        rows(apis.FalselyParallel, 4),
        rows(type("Open", (apis.FalselyParallel,), {"metadata": {}}), 4, observe_waiting=True),
    )
    assert blind.observations[0].vector.any(-1).tolist() == blind.acting.tolist() == observed.acting.tolist()
    assert observed.observations[0].vector.any(-1).all()


@pytest.mark.parametrize("env_id", ["classic/tictactoe-v3", "classic/texas_holdem-v4"])
def test_real_turn_based_games_agree_with_agent_iter(env_id):
    for play_seed in range(3):
        seed, actions, played = episode(f"pettingzoo:{env_id}", seed=play_seed)
        env, totals, turn = pettingzoo.make("aec", env_id), np.zeros(2), 0
        env.reset(seed=seed)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            totals[slot := env.possible_agents.index(agent)] += reward
            if terminated or truncated:
                env.step(None)
                continue
            assert played[turn].acting.tolist() == [slot == 0, slot == 1]
            assert vectors(played[turn])[slot].tolist() == observation["observation"].ravel().tolist()
            assert played[turn].mask[slot, 0].tolist() == observation["action_mask"].tolist()
            env.step(actions[turn][agent])
            turn += 1
        assert (turn, played[-1].terminal) == (len(played) - 1, True)
        assert sum(row.reward for row in played).tolist() == totals.tolist()


def test_a_game_that_is_truly_simultaneous_agrees_with_its_parallel_form():
    aec, parallel = (rows(f"mpe2.simple_spread_v4:{form}", 30) for form in ("env", "parallel_env"))
    for name in ("reward", "acting", "last", "terminal"):
        assert getattr(aec, name) == pytest.approx(getattr(parallel, name))
    assert (aec.observations[0].vector == parallel.observations[0].vector).all()


def test_a_game_that_ends_within_a_cycle_is_played_in_turns():
    class Short(apis.FalselyParallel):
        def observe(self, agent):
            return np.zeros(3, np.float32)

        def step(self, action):
            super().step(action)
            self.terminations = dict.fromkeys(self.agents, self.round >= 3)

    assert source(Short).spec.turn_based
    assert np.flatnonzero(rows(Short, 5).last).tolist() == [3]


def test_rewards_that_never_reach_last_are_read():
    class OnlyRewards(Turns):
        def pay(self, mover, earned):
            self.rewards = {name: earned * (name == mover) for name in NAMES}

    assert (rows(OnlyRewards, 30).reward == rows(Turns, 30).reward).all()


def test_an_old_turn_based_game_with_dones_and_agent_selector(caplog):
    from pettingzoo.utils import agent_selector

    class Old(apis.OnlyLast):
        def reset(self):
            super().reset(5)
            self.dones, self.order = self.terminations, agent_selector(NAMES)
            del self.terminations, self.truncations

        def step(self, action):
            super().step(action)
            self.dones = vars(self).pop("terminations")

    assert source(Old).probe.kind == "PettingZoo AEC (old, with dones)"
    steps = rows(Old, 2 * ROUNDS + 1)
    assert (steps.terminal[-1], steps.reward.any()) == (True, True)
    assert "AgentSelector" in caplog.text


def test_one_agent_with_the_same_keys_in_both_spaces_stays_one_agent():
    class Central(apis.GymnasiumDicts):
        def step(self, actions):
            observation, rewards, *rest = super().step(actions)
            return observation, sum(rewards.values()), *rest

    assert source(Central).spec.agents == ("agent_0",)


def test_the_first_gyms_multi_discrete_is_joined_one_hot_vectors():
    class MultiDiscrete:
        low, high, num_discrete_space = np.array([0, 0]), np.array([2, 1]), 2

    class Talking(apis.OneHotLists):
        action_space = [MultiDiscrete()] * 2

        def read(self, actions):
            assert all((action[:3].sum(), action[3:].sum(), len(action)) == (1, 1, 5) for action in actions)
            return [action[:3].argmax() for action in actions]

    assert source(Talking).spec.roles[0].action.choices == (3, 2)


def test_the_first_gyms_boxes_have_no_dtype():
    class Box:
        low, high, shape = np.zeros(3), np.ones(3), (3,)

    class Steering(Lists):
        observation_space = action_space = [Box()] * 2

        def read(self, actions):
            assert all(action.dtype.kind == "f" for action in actions)
            return [action.argmax() for action in actions]

    findings = check(Steering, {}, EnvSettings(), episodes=2)
    assert not findings.violations
    assert findings.source.spec.roles[0].action.high == (1, 1, 1)


class TakesArray(apis.PyMARL):
    def step(self, actions):
        return super().step(actions.tolist())


class TakesTensor(apis.PyMARL):
    def step(self, actions):
        return super().step(actions.squeeze().cpu())


class Tensor(list):
    def squeeze(self):
        return self

    def cpu(self):
        return list(self)


@pytest.mark.parametrize("env", [TakesArray, TakesTensor])
def test_a_pymarl_environment_gets_its_actions_in_the_form_that_it_uses(env, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(tensor=Tensor, Tensor=Tensor))
    ours, plain = rows(env, 20), rows(apis.PyMARL, 20)
    assert plain.reward.any()
    assert (ours.reward == plain.reward).all()


def test_a_pymarl_environment_that_needs_pytorch_is_told_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises((covey.InputError, covey.RunError), match="PyTorch is not installed"):
        source(TakesTensor)


def test_a_pymarl_environments_own_attribute_error_is_reported():
    class Faulty(apis.PyMARL):
        def step(self, actions):
            return self.masks().shape

    with pytest.raises(covey.RunError, match="'list' object has no attribute 'shape'"):
        source(Faulty)


def test_a_config_dict_takes_loose_options_and_nested_ones():
    for options in ({"prize": 3}, {"config": {"prize": 3}}):
        found = source(RLlib, options)
        assert (found.options, found.env.factory().prize) == ({"config": {"prize": 3}}, 3)


def test_an_environment_with_no_action_space_is_told_what_it_needs():
    with pytest.raises(covey.InputError, match="a list with a Gymnasium space for each agent"):
        source(type("Bare", (Lists,), {"action_space": None, "observation_space": None}))


class Seedless(apis.Naming):
    observation_space, action_space, step, read = [VIEW] * 2, [CHOICE] * 2, Lists.step, Lists.read

    def reset(self):
        self.begin()
        return self.views()


@pytest.mark.ci
def test_a_reset_with_no_seed_resumes_exactly_if_it_draws_from_the_global_generators():
    covey.train("mappo", Seedless, steps=1000, out="whole", **QUICK)
    covey.train("mappo", Seedless, steps=1000, out="stopped", callbacks=[stop_at(500)], **QUICK)
    covey.resume("stopped", env=Seedless, quiet=True)
    assert_same_run("whole", "stopped")


def write_package(name, marked):
    """A project whose environment files import their rules in each of the usual ways."""
    folder = Path("project", name, "envs")
    folder.mkdir(parents=True)
    (folder.parent / "rules.py").write_text("from support.apis import Parallel")
    (folder / "relative.py").write_text("from ..rules import Parallel\nclass Env(Parallel): ...")
    for stem in ("absolute", name) if marked else ("absolute",):
        (folder / f"{stem}.py").write_text(f"from {name}.rules import Parallel\nclass Env(Parallel): ...")
    for package in (folder, folder.parent) if marked else ():
        (package / "__init__.py").touch()
    return folder


@pytest.mark.parametrize(
    ("name", "marked", "stem"),
    [
        ("zoo_a", True, "relative"),
        ("zoo_b", True, "absolute"),
        ("zoo_c", True, "zoo_c"),
        ("zoo_d", False, "relative"),
        ("zoo_e", False, "absolute"),
    ],
)
def test_a_file_inside_a_package(monkeypatch, name, marked, stem):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = write_package(name, marked) / f"{stem}.py"
    found = source(f"{file}:Env")
    assert (found.name, found.spec.agents) == (f"{file.resolve()}:Env", tuple(NAMES))
    assert found.identity["environment"]


@pytest.mark.slow
def test_a_run_trained_by_a_module_name_is_found_from_another_folder():
    write_package("zoo", marked=True)
    trained = covey_process("train", "ippo", "zoo.envs.relative:Env", "--steps=500", "--out=../run", cwd="project")
    assert trained.returncode == 0, trained.stderr
    for command in (["resume", "run", "--steps=800", "--workers=2"], ["eval", "run", "--episodes=2"]):
        done = covey_process(*command)
        assert done.returncode == 0, done.stderr


def test_a_module_that_its_package_offers_under_a_short_name(monkeypatch):
    Path("shortcuts/deep").mkdir(parents=True)
    Path("shortcuts/deep/task_v1.py").write_text("from support.apis import Parallel as parallel_env")
    Path("shortcuts/__init__.py").write_text("from shortcuts.deep import task_v1")
    monkeypatch.syspath_prepend(Path.cwd())
    assert source("shortcuts.task_v1").spec.agents == tuple(NAMES)
    with pytest.raises(covey.InputError, match=r"No module named 'shortcuts.task_v2'\.$"):
        source("shortcuts.task_v2")
