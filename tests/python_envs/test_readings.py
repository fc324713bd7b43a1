"""Rewards, states and values are read without loss, and what the probe concluded is checked on later steps."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import apis
from support.algorithms import CASES
from support.apis import NAMES, ROUNDS, Parallel, Turns, named
from support.hosted import Scripted, Spaced
from support.readings import Coin, Scouts, Squad
from support.rows import late_rows, rows, rows_of, source

import covey
from covey.algorithms.commnet import CommNet
from covey.algorithms.ppo import MAPPO
from covey.api.checking import check
from covey.training.settings import EnvSettings

pytestmark = pytest.mark.usefixtures("brief_probe")
TURNS = 2 * ROUNDS
QUICK = {"algo_options": CASES[0].small, "eval_episodes": 2, "quiet": True}


class Prize(Turns):
    """After the probe, the last move also pays 10 to both, in `rewards` alone."""

    is_late, cost = False, 0

    def pay(self, mover, earned):
        self.rewards = dict.fromkeys(NAMES, self.cost)
        self._accumulate_rewards()
        if self.is_late and self.round == TURNS:
            self.rewards = dict.fromkeys(NAMES, self.cost + 10)


@pytest.mark.parametrize("cost", [0, -1])
def test_a_rare_reward_that_last_does_not_report_is_counted(cost):
    steps = late_rows(type("Env", (Prize,), {"cost": cost}), TURNS + 1)
    assert steps.reward.sum(0).tolist() == [10 + TURNS * cost] * 2


def test_a_reward_that_last_reports_a_move_later_is_counted_once():
    class Env(Turns):
        def pay(self, mover, earned):
            self.rewards[mover] = 1 + earned
            if mover == NAMES[1]:
                self._accumulate_rewards()
                self._clear_rewards()

    assert rows(Env, TURNS + 1).reward.sum(0).tolist() == (rows(Turns, TURNS + 1).reward.sum(0) + ROUNDS).tolist()


@pytest.mark.parametrize("prize", [0, 5])
def test_a_player_that_has_left_is_paid_what_is_new_and_not_its_stale_entries(prize):
    class Env(Turns):
        def step(self, action):
            first, second = NAMES
            self.agent_selection = first if self.round == 0 else second
            if action is None:
                self.agents.remove(first if first in self.agents else second)
                return
            self.round += 1
            if self.round == 1:
                self.rewards[first] = self._cumulative_rewards[first] = -3
            if self.round == ROUNDS and prize:
                self.rewards[first] = prize
            self.terminations = {first: True, second: self.round == ROUNDS}

    assert rows(Env, ROUNDS + 1).reward[:, 0].tolist() == [0, -3, 0, 0, prize]


def paying(rewards):
    return lambda: Scripted(lambda env, outcome: (outcome[0], rewards, *outcome[2:]))


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ({"agent_0": 1, "agent_1": 2, "__all__": 3}, [1, 2]),
        ({"agent_0": 1, "agent_1": 2, "team": 1.5, "spare": 0}, [1, 2]),
        ({"__all__": 4}, [4, 4]),
    ],
)
def test_a_key_for_the_team_stands_alone_or_repeats_the_agents_rewards(rewards, expected):
    assert rows(paying(rewards), 2).reward[1].tolist() == expected


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        ({"agent_0": 1, "agent1": 1}, "got 1 under 'agent1'. Correct the key"),
        ({0: 1, 1: 0}, "got 1 under 0"),
        ({"agent_0": 0, "agent_1": 0, "__common__": 5}, "add it to the reward of each"),
    ],
)
def test_a_reward_that_no_agent_would_get_is_refused(rewards, message):
    with pytest.raises(covey.InputError, match=message):
        source(paying(rewards))


@pytest.mark.parametrize(
    ("view", "entry"),
    [
        *(("obs", "state"), ("image", "global_state"), ("local_obs", "global_obs"), ("local", "global")),
        *(("actor", "critic"), ("agent_obs", "shared_observation"), ("lidar", "cent_obs")),
    ],
)
def test_the_state_in_an_observation_goes_to_the_critic_alone(view, entry):
    steps = rows(lambda: Coin(view, entry), ROUNDS)
    assert steps.observations[0].vector[:, 0].tolist() == [[time, 1] for time in range(ROUNDS)]
    assert set(rows(lambda: Coin(view, entry), 30).state.vector.ravel()) == {1, 2}


def test_an_entry_that_may_be_the_agents_own_state_stays_in_its_view():
    spec = source(lambda: Coin("image", "state")).spec
    assert (spec.roles[0].observation.size, spec.state) == (3, None)
    assert source(lambda: Coin("image", "state"), state_entry="state").spec.roles[0].observation.size == 2
    with pytest.raises(covey.InputError, match="Did you mean 'state'"):
        source(Coin, state_entry="stat")


def with_states(states, **attributes):
    """`states` gives the two agents' entries `state` for a time and a coin."""

    def look(self):
        Coin.look(self)
        return apis.named([{"obs": np.float32([0, 1]), "state": np.float32(x)} for x in states(self.time, self.coin)])

    return type("Env", (Coin,), {"look": look, **attributes})


def test_a_state_that_differs_between_agents_is_their_own():
    own = source(with_states(lambda time, coin: [[coin], [time % 2]]))
    assert (own.spec.roles[0].observation.size, own.spec.state) == (3, None)
    assert "Each agent sees the entry 'state'" in own.probe.notes[0]
    marllibs = with_states(lambda time, coin: [[coin], [time % 2]], get_env_info=lambda self: {})
    assert source(marllibs).spec.roles[0].observation.size == 2


def test_a_state_that_is_partly_common_is_refused():
    with pytest.raises(covey.InputError, match=r"only a part of it is the same for all agents.*--state-entry none"):
        source(with_states(lambda time, coin: [[coin, 0], [coin, 1]]))


def test_mappos_state_outlives_the_first_agent():
    assert rows(Squad, 3).state.vector.tolist() == [[1, 1], [2, 1], [3, 1]]
    assert rows(Scouts, 2).state.vector.tolist() == [[1, 1, 1, 2, 1, 3], [0, 0, 2, 2, 2, 3]]


def test_pymarl_under_a_time_limit_shows_the_true_last_observation():
    class Env(apis.PyMARL):
        def get_obs(self):
            return [[self.round]] * 2

        def step(self, actions):
            return *super().step(actions)[:2], {}

    steps = rows(Env, ROUNDS + 1, time_limit=ROUNDS)
    assert (steps.terminal[-1], steps.observations[0].vector[-1, 0, 0], steps.state.vector[-1, 0]) == (
        0,
        ROUNDS,
        ROUNDS,
    )


class Showing(Spaced):
    is_late = False

    def __init__(self, space, usual, late):
        super().__init__(space)
        self.usual, self.late = usual, late

    def observations(self):
        return dict.fromkeys(self.agents, np.full(self.seen.shape, self.late if self.is_late else self.usual))


BYTES = spaces.Box(0, 255, (16, 16, 1), np.uint8)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (BYTES, 0.4, "whole numbers from 0 to 255, as its space holds bytes, got 0.4"),
        (BYTES, 1000, "got 1000"),
        (BYTES, np.int8(-1), "got -1"),
        (spaces.Discrete(3), 3, "expected 0 to 2, got 3"),
    ],
)
def test_a_conversion_that_would_change_a_value_is_refused(space, value, message):
    assert rows(lambda: Showing(space, 2.0, value), 2).last.shape == (2,)
    with pytest.raises(covey.RunError, match=message):
        late_rows(lambda: Showing(space, 2.0, value), 1)


@pytest.mark.parametrize("change", ["anew", "in place", "within the episode"])
def test_changed_action_bounds_are_refused(change):
    class Env(Spaced):
        is_late = False

        def __init__(self):
            super().__init__(action=spaces.Box(0, 1, (1,)))
            self.length = 20

        def action_space(self, agent):
            if self.is_late and change == "in place":
                self.done.high[:] = 2
            elif self.is_late and (change == "anew" or self.time > 2):
                self.done = spaces.Box(0, 2, (1,))
            return self.done

    with pytest.raises(covey.RunError, match=r"action_space: expected it to stay the same .* changed to Box\(0.0, 2.0"):
        late_rows(Env, 20)


def test_an_agent_that_first_plays_on_after_its_flag_in_training_is_refused():
    class Env(Parallel):
        is_late = False

        def step(self, actions):
            outcome = super().step(actions)
            outcome[2][NAMES[0]] = self.is_late and self.round == 2
            return outcome

    with pytest.raises(covey.RunError, match="'ann_0', terminations: expected it to stay terminated"):
        late_rows(Env, ROUNDS + 1)


def test_an_agent_that_first_sits_out_in_training_is_not_trained_on_that_step():
    class Env(Parallel):
        is_late = False

        def step(self, actions):
            observations, *rest = super().step(actions)
            return {
                a: x for a, x in observations.items() if not (self.is_late and (a, self.round) == (NAMES[1], 1))
            }, *rest

    assert late_rows(Env, 3).acting[:, 1].tolist() == [True, False, True]


def test_a_game_that_first_shows_its_turns_in_training_is_refused():
    class Env(apis.FalselyParallel):
        is_late = False

        def observe(self, agent):
            return np.full(3, self.round * self.is_late, np.float32)

    assert not source(Env).spec.turn_based
    with pytest.raises(covey.RunError, match="is_parallelizable says that the agents move at once, but what 'ann_1'"):
        late_rows(Env, 3)


class SomeLinks(Parallel):
    def step(self, actions):
        return *super().step(actions)[:4], named([{"can_send": False}, {}])


def test_check_refuses_links_that_only_some_infos_give():
    assert "Only some infos have 'can_send'" in check(SomeLinks, {}, EnvSettings(), 2).violations[0]


def test_links_that_only_some_infos_give_are_refused_to_a_method_that_reads_them():
    with pytest.raises(covey.InputError, match="Only some infos have 'can_send'"):
        covey.train("commnet", SomeLinks, steps=100, quiet=True)
    assert not source(SomeLinks).read_by([MAPPO()]).spec.links


def test_links_that_first_appear_in_training_are_refused_to_a_method_that_reads_them():
    class Env(SomeLinks):
        is_late = False

        def step(self, actions):
            return super().step(actions) if self.is_late else Parallel.step(self, actions)

    with pytest.raises(covey.RunError, match="agent 'ann_0', Only some infos have 'can_send'"):
        rows_of(source(Env).read_by([CommNet()]).env, 2, is_late=True)


@pytest.mark.ci
@pytest.mark.parametrize(
    ("env", "setting"),
    [("Coin", {"state_entry": "none"}), ("Scouts", {"join_states": False}), ("Team", {"split_agents": False})],
)
def test_a_run_whose_config_lacks_a_setting_of_these_resumes_as_it_was_trained(env, setting):
    """The three settings then have the values that leave the spaces as they are declared."""
    run = covey.train("mappo", f"support.readings:{env}", steps=100, out="run", **QUICK, **setting)
    assert covey.load(run)._file.adapter.spec != source(f"support.readings:{env}").spec
    config, names = Path("run/config.toml"), ("state_entry", "join_states", "split_agents")
    config.write_text("".join(line for line in config.read_text().splitlines(True) if not line.startswith(names)))
    assert covey.evaluate("run", episodes=2).episodes == 2
    assert covey.load(covey.resume("run", steps=1000, quiet=True)).steps >= 1000


class Shapeless(spaces.Space):
    def __repr__(self):
        return "Shapeless()"


@pytest.mark.parametrize("space", [Shapeless(), spaces.Dict(inner=Shapeless()), spaces.Text(3)], ids=str)
def test_check_names_a_space_that_has_no_shape(space):
    (violation,) = check(
        type("Env", (Parallel,), {"observation_space": lambda *_: space}), {}, EnvSettings(), 2
    ).violations
    assert violation.startswith("A space of agent 'ann_0' cannot be used: ")
    assert "Shapeless()" in violation or "Text(" in violation
