"""A user's logs are read rightly, or refused."""

from pathlib import Path

import numpy as np
import pytest
from support.hosted import Toy
from support.logs import Camera, Nameless, arrays, toy_logs

import covey
from covey.config.environments.opening import open_source
from covey.data.folder import episode_path, read_episode
from covey.training.settings import EnvSettings


def written(log, env=Toy):
    return arrays(covey.write_episodes([log], "data", env))


def without_agent_1(log, start):
    for step in log[start:]:
        for by_agent in step.values():
            del by_agent["agent_1"]
    return log


@pytest.mark.parametrize("key", ["agent_1", "__all__"])
@pytest.mark.parametrize(
    ("no", "yes"),
    [("False", "True"), ("0", "1"), (0.0, 1.0), (np.array([False]), np.str_(" TRUE")), (None, np.int8(1))],
)
def test_a_flag_is_read_as_what_it_says(key, no, yes):
    (log,) = toy_logs()
    for time, step in enumerate(log[:-1]):
        step["terminations"], step["truncations"] = {key: yes if time == 4 else no}, {key: no}
    found = written(log)
    assert found["agent_1/acting"][:5].all()
    assert found["agent_1/terminated"].tolist() == [False] * 5 + [True]


@pytest.mark.parametrize("key", ["terminations", "truncations"])
@pytest.mark.parametrize("flag", [np.nan, "nan", "", "maybe", 2, 0.5, [False, False]])
def test_a_flag_that_is_neither_true_nor_false_is_refused(key, flag):
    (log,) = toy_logs()
    log[2][key]["agent_0"] = flag
    with pytest.raises(covey.InputError, match=f"step 2: agent 'agent_0', key '{key}': expected true or false"):
        written(log)


def test_a_reward_for_all_is_paid_to_each_unless_it_repeats_their_own():
    (log,) = toy_logs()
    log[0]["rewards"], log[1]["rewards"] = {"__all__": 3.0}, {"agent_0": 1.0, "agent_1": 4.0, "__all__": 5.0}
    found = written(log)
    assert (found["agent_0/reward"][:2].tolist(), found["agent_1/reward"][:2].tolist()) == ([3, 1], [3, 4])


@pytest.mark.parametrize(
    ("time", "key", "change", "message"),
    [
        (1, "rewards", {"__all__": 7.0}, "step 1: .*sum or the mean"),
        (1, "rewards", {"agent_2": 1.0}, "step 1: .*'agent_2'"),
        (1, "actions", {"__all__": 1}, "step 1: agent '__all__', key 'actions'"),
        (1, "terminations", {"agent_1": True}, "step 2: agent 'agent_1'.*an earlier step ended it"),
        (1, "truncations", {"agent_1": True}, "step 2: agent 'agent_1'.*an earlier step ended it"),
        (1, "terminations", {"__all__": True}, "step 2: agent 'agent_0'.*an earlier step ended it"),
        (1, "truncations", {"__all__": True}, "step 2: agent 'agent_0'.*an earlier step ended it"),
        (5, "rewards", {"agent_0": 1.0}, "step 5: the last step has no actions, but it pays"),
    ],
)
def test_a_step_that_would_be_lost_or_is_ambiguous_is_refused(time, key, change, message):
    (log,) = toy_logs()
    log[time][key] = log[time].get(key, {}) | change
    with pytest.raises(covey.InputError, match=message):
        written(log)


def test_an_agent_that_has_ended_stays_so_and_is_still_paid():
    (log,) = toy_logs()
    log[1]["terminations"]["agent_1"] = True
    for step in without_agent_1(log, 2)[2:]:
        step["observations"]["agent_1"] = np.zeros(2)  # padding
    log[2]["terminations"]["agent_1"], log[2]["actions"]["agent_1"] = True, None
    log[4]["rewards"]["agent_1"] = 5.0
    found = written(log)
    assert found["agent_1/reward"].tolist() == [1, 1, 0, 0, 5]
    assert found["agent_1/alive"].tolist() == [True, True, False, False, False, False]
    assert np.flatnonzero(found["agent_1/terminated"]).tolist() == [2]
    log[4]["actions"]["agent_1"] = 0
    with pytest.raises(covey.InputError, match="step 4: agent 'agent_1'.*an earlier step ended it"):
        covey.write_episodes([log], "more", Toy)


def test_an_agent_may_come_back_if_a_step_says_that_it_has_not_ended():
    (log,) = toy_logs()
    log[1]["terminations"]["agent_1"] = True
    del log[2]["actions"]["agent_1"]
    assert written(log)["agent_1/acting"][:5].tolist() == [True, True, False, True, True]


def test_an_action_on_another_agents_turn_is_not_one_to_clone():
    (log,) = toy_logs()
    for time, step in enumerate(log):
        step["infos"] = {agent: {"active_agent": f"agent_{time % 2}"} for agent in step["observations"]}
    assert written(log)["agent_1/acting"][:5].tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("value", [1000, -1, 0.5])
def test_a_pixel_that_its_type_cannot_hold_is_refused(value):
    step = {"observations": {"agent_0": np.full((16, 16, 3), value)}, "actions": {"agent_0": 0}}
    with pytest.raises(covey.InputError, match="Episode 0, step 0: agent 'agent_0', observation"):
        written([step], Camera)


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ({"first": toy_logs()[0]}, r"Expected a list of episodes.*values\(\)"),
        (None, "Expected a list of episodes"),
        ("logs.json", "Expected a list of episodes"),
        ([None], "Episode 0: expected a list of steps, got None"),
        (toy_logs()[0], r"Episode 0: expected a list of steps.*\[steps\]"),
        ([[None]], "Episode 0, step 0: expected a dict"),
        ([], "no episodes"),
    ],
)
def test_what_is_no_list_of_episodes_is_refused(episodes, message):
    with pytest.raises(covey.InputError, match=message):
        covey.write_episodes(episodes, "data", Toy)
    assert not Path("data").exists()


def test_an_agent_with_an_empty_name_is_read_back():
    (log,) = toy_logs(env=Nameless)
    folder, spec = covey.write_episodes([log], "data", Nameless), open_source(Nameless, {}, EnvSettings()).spec
    rows, actions = read_episode(episode_path(folder, 0), spec, ())
    assert rows.step.acting[:5].all() and rows.step.reward[1:].tolist() == [[1, 1]] * 5
    assert actions.discrete[:5, spec.places[""], 0].tolist() == [step["actions"][""] for step in log[:5]]
