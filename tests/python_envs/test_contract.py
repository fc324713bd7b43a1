"""How the steps of users' environments become rows: agents, endings, state and faults."""

import enum
import random
import sys

import numpy as np
import pytest
from support.hosted import Comings, GlobalRandom, Nim, Reusing, Scripted, Spaced, Toy, Tupled
from support.rows import episode, rows, source

import covey
from covey.envs.spaces.naming import default_sides, sides_from_patterns
from covey.parts import agent_transitions

pytestmark = pytest.mark.usefixtures("brief_probe")


def columns(array):
    return ["".join(map(str, column.astype(int))) for column in array.T]


def test_agents_that_die_join_are_cut_off_or_never_appear():
    steps = rows(Comings, 6)
    assert source(Comings).spec.agents == Comings.possible_agents
    assert columns(steps.alive) == ["110000", "000110", "010000", "111110", "000000", "111111"]
    assert columns(steps.acting) == columns(steps.alive)
    assert columns(steps.terminated) == ["001000", "000001", "001000", "000000", "000000", "000000"]
    assert columns(agent_transitions(steps).valid) == ["11000", "00011", "01000", "11110", "00000", "11111"]
    assert steps.reward.sum(0).tolist() == [-6, 3, 2, 4, 0, 5]
    assert (steps.last[-1], steps.terminal[-1]) == (True, False)
    assert not steps.observations[0].vector[2:].any()


@pytest.mark.parametrize(
    ("ends_by", "time_limit", "length", "terminal"),
    [
        ("truncation", 0, 5, False),
        ("termination", 0, 5, True),
        ("both", 0, 5, True),
        ("termination", 5, 5, False),
        ("termination", 9, 5, True),
        ("termination", 3, 3, False),
    ],
)
def test_terminations_and_time_limits(ends_by, time_limit, length, terminal):
    steps = rows(lambda: Toy(ends_by=ends_by), length + 2, time_limit=time_limit)
    assert np.flatnonzero(steps.last).tolist() == [length]
    assert np.flatnonzero(steps.first).tolist() == [0, length + 1]
    assert (steps.terminal[length], *steps.terminated[length], *~steps.alive[length]) == (terminal,) * 5
    assert steps.observations[0].vector[length].any() != terminal  # the true final observation, to bootstrap from


def test_a_long_episode_is_not_cut():
    _, actions, played = episode(lambda: Toy(length=10_003))
    assert (len(actions), played[-1].last) == (10_003, True)


def test_an_episode_ends_when_all_are_flagged_even_if_they_stay_listed():
    def keep_listed(env, outcome):
        env.agents = list(env.possible_agents)

    assert np.flatnonzero(rows(lambda: Scripted(keep_listed), 7).last).tolist() == [5]


def test_slots_follow_possible_agents_whatever_the_order_of_the_dicts():
    class Twelve(Toy):
        possible_agents = tuple(f"agent_{i}" for i in range(12))

        def observations(self):
            self.cues = dict.fromkeys(self.agents, 0)
            return {agent: np.float32([int(agent[6:]), self.time]) for agent in sorted(self.agents)}

    vectors = rows(Twelve, 4).observations[0].vector
    assert vectors.tolist() == [[[agent, time] for agent in range(12)] for time in range(4)]


Colour = enum.Enum("Colour", "RED BLUE")


@pytest.mark.parametrize(
    ("ids", "names"),
    [
        (lambda: (np.int64(0), 7), ("0", "7")),
        (lambda: (("a", 0), ("b", frozenset({2, 1}))), ("(a, 0)", "(b, (1, 2))")),
        (lambda: tuple(Colour), ("Colour.RED", "Colour.BLUE")),
        (lambda: (object(), object()), ("#0", "#1")),
    ],
)
def test_any_hashable_ids_group_by_spaces_alone(ids, names):
    def make():
        env = Toy()
        env.possible_agents = ids()
        return env

    assert [role.agents for role in source(make).spec.roles] == [names]
    assert rows(make, 6).reward.any()


def test_roles_are_by_prefix_and_spaces():
    class Mixed(Spaced):
        possible_agents = ("red_0", "blue_0", "red_1", "red_2")

        def observation_space(self, agent):
            from gymnasium.spaces import Discrete

            return Discrete(3 if agent == "red_2" else 2)

    assert [role.agents for role in source(Mixed).spec.roles] == [("red_0", "red_1"), ("blue_0",), ("red_2",)]


def test_sides():
    agents = ["red_0", "red_1", "blue_0"]
    assert [side.agents for side in default_sides(agents)] == [("red_0", "red_1"), ("blue_0",)]
    assert [side.name for side in default_sides(["player_1", "player_2"])] == ["player_1", "player_2"]
    assert [side.name for side in sides_from_patterns(["blue,red"], agents)] == ["blue", "red"]
    assert [side.agents for side in sides_from_patterns(["a=*_0", "b=red_1"], agents)] == [
        ("red_0", "blue_0"),
        ("red_1",),
    ]
    with pytest.raises(covey.InputError, match="'blue_0' is in 0"):
        sides_from_patterns(["red"], agents)
    with pytest.raises(covey.InputError, match="Did you mean 'blue'"):
        sides_from_patterns(["red", "bleu"], agents)


def test_reused_buffers_equal_a_copying_twin():
    assert (rows(Reusing, 20).observations[0].vector == rows(Toy, 20).observations[0].vector).all()


def test_global_generators_are_seeded_and_left_as_found_by_the_probe():
    before = random.getstate()
    assert source(GlobalRandom).env.uses_global_random
    assert not source(Toy).env.uses_global_random
    assert random.getstate() == before
    first, second = (rows(GlobalRandom, 30).observations[0].vector for _ in range(2))
    assert (first == second).all()
    assert len(np.unique(first[..., 0])) == 2


def raising(error):
    def state(self):
        raise error

    return state


@pytest.mark.parametrize(
    ("state", "verdict"),
    [
        (raising(NotImplementedError()), "absent"),
        (raising(KeyError("oops")), "unusable (KeyError"),
        ({"not": "callable"}, "unusable (TypeError"),
        (lambda self: None, "unusable (TypeError"),
        (lambda self: np.zeros(self.time + 1), "expected shape (1,), got shape (2,)"),
        (lambda self: [np.nan], "finite"),
        (lambda self: np.ravel([[cue, 1] for cue in self.cues.values()]), "not called"),
        (lambda self: np.zeros((32, 32, 3), np.uint8), "32×32×3 uint8 image"),
        (lambda self: {"a": [1, 2], "b": 3}, "3 numbers"),
    ],
)
def test_state_is_used_only_if_it_works(state, verdict):
    found = source(type("WithState", (Toy,), {"state": state}))
    assert verdict in found.probe.state
    assert (found.spec.state is not None) == verdict[0].isdigit()


@pytest.mark.parametrize("broken", [None, [np.nan], [1, 2]])
def test_a_state_that_fails_on_the_final_step_keeps_the_one_before(broken):
    class Fragile(Toy):
        def state(self):
            return [self.time] if self.agents else broken

    assert rows(Fragile, 6).state.vector[:, 0].tolist() == [0, 1, 2, 3, 4, 4]


def test_info_entries_become_metrics():
    steps = rows(Toy, 6, info=("time", "hit:sum", "absent"))
    assert (steps.metrics["time"][5], steps.metrics["hit"][5]) == (5, steps.reward.mean(1).sum())
    assert np.isnan(steps.metrics["absent"][5])
    with pytest.raises(covey.InputError, match=r"info\['lock'\]: expected a number"):
        source(Toy, info=("lock",))


def test_a_turn_is_a_row_and_the_waiting_player_collects_its_reward(caplog):
    steps = rows(Nim, 6)
    end = np.flatnonzero(steps.last)[0]
    assert steps.acting[:end].tolist() == [[t % 2 == 0, t % 2 == 1] for t in range(end)]
    assert steps.alive[:end].all()
    assert steps.reward[end].tolist() == ([1, -1] if end % 2 else [-1, 1])
    assert steps.terminated[end].all()
    assert not caplog.text


@pytest.mark.parametrize(("shared_reward", "rewards"), [(False, [1, 2, 3]), (True, [5, 5, 5])])
def test_tuple_style_gymnasium_with_masks_and_state(shared_reward, rewards):
    steps = rows(lambda: Tupled(shared_reward), 4, info=("won",))
    assert steps.reward[1].tolist() == rewards
    assert steps.state.vector[:3].tolist() == [[0, 42], [1, 42], [2, 42]]
    assert (steps.terminal[3], steps.metrics["won"][3]) == (True, 1)


def test_a_single_agent_gymnasium_environment():
    found = source("gymnasium:CartPole-v1", {"max-episode-steps": 4})
    assert (found.spec.agents, found.spec.roles[0].observation.size) == (("agent_0",), 4)
    assert found.options == {"max_episode_steps": 4}


def test_a_simultaneous_game_given_as_aec_takes_one_step_a_cycle():
    assert np.flatnonzero(rows("mpe2.simple_spread_v4:env", 27).last).tolist() == [25]


def replace(position, agent, value):
    return lambda env, outcome: outcome[position].update({agent: value})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda env, outcome: outcome[:3], r"step\(\): expected 5 values \(observations, .*, got 3"),
        (lambda env, outcome: (outcome[0], [1, 1], *outcome[2:]), r"rewards: expected a dict by agent, got \[1, 1\]"),
        (
            replace(0, "agent_1", np.zeros(3)),
            r"step 1 .* seed \d+: agent 'agent_1', observation: expected shape \(2,\), got shape \(3,\)",
        ),
        (
            replace(0, "agent_1", [0, np.inf]),
            "agent 'agent_1', observation: expected finite numbers, got inf at index 1",
        ),
        (replace(0, "agent_1", "text"), r"expected numbers of shape \(2,\), got 'text'"),
        (replace(0, "agent_1", None), "agent 'agent_1', observation: expected one for every agent"),
        (replace(1, "agent_0", np.nan), "agent 'agent_0', reward: expected a finite number, got nan"),
        (replace(1, "agent_0", [1, 2]), "agent 'agent_0', reward: expected one number"),
        (replace(4, "agent_0", {"action_mask": [1]}), "agent 'agent_0', action_mask: expected 2 entries"),
        (lambda env, outcome: env.agents.append("stranger"), "expected one of possible_agents.*got 'stranger'"),
    ],
)
def test_an_error_is_named_before_training(change, message):
    with pytest.raises(covey.InputError, match=message):
        source(lambda: Scripted(change))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Toy(), "lambda: make"),
        (lambda: None, "returned None"),
        (lambda size: Toy(), "missing 1 required positional argument: 'size'"),
        ("missing.py:make", "no file missing.py"),
        ("support.hosted:Tyo", "Did you mean 'Toy'"),
        ("support.hosted", "Name the function"),
        ("no_such_package.env", "Is it installed"),
        ("gymnasium:Foraging-1x1-v0", "gymnasium:PACKAGE:"),
        ("pettingzoo:classic/tictacto-v3", "tictactoe"),
    ],
)
def test_a_wrong_environment_is_refused_with_the_mend(env, message):
    with pytest.raises(covey.InputError, match=message):
        source(env)


def test_a_file_in_any_folder_with_neighbours_and_options(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "neighbour_of_env.py").write_text("from support.hosted import Toy")
    (folder / "my-env.py").write_text(
        "\ufefffrom neighbour_of_env import Toy\r\ndef make(max_length=5, slow=True):\r\n    return Toy(max_length)"
    )
    found = source("my project/my-env.py:make", {"max-length": "3", "slow": "false"})
    assert (found.name, found.options) == (f"{folder}/my-env.py:make", {"max_length": 3, "slow": False})
    with pytest.raises(covey.InputError, match="Did you mean 'max_length'"):
        source("my project/my-env.py:make", {"max_lenght": 3})


def test_a_turn_based_game_may_fill_one_buffer_for_every_player():
    class OneBuffer(Nim):
        def observe(self, agent):
            vars(self).setdefault("buffer", {}).update(super().observe(agent))
            return self.buffer

    assert (rows(OneBuffer, 12).mask == rows(Nim, 12).mask).all()
    assert not rows(Nim, 12).mask.all()


def test_an_environment_that_calls_exit_has_failed():
    with pytest.raises(covey.RunError, match="(?s)at step 1 .*SystemExit"):
        source(lambda: Scripted(lambda env, outcome: sys.exit()))


def test_a_misspelt_info_entry_is_pointed_out(caplog):
    source(Toy, info=("hits",))
    assert "Did you mean 'hit'" in caplog.text


def test_the_state_can_be_turned_off():
    assert source(Tupled).spec.state is not None
    assert source(Tupled, state=False).spec.state is None


def test_editing_the_file_does_not_change_a_run_under_way(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "edited.py").write_text("from support.hosted import Toy")
    factory = source("edited.py:Toy").env.factory
    (tmp_path / "edited.py").write_text("a syntax error")
    assert isinstance(factory(), Toy)
