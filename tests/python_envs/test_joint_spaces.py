"""Environments with one action space for the team, or with counts and no spaces, are played as several agents."""

import numpy as np
import pytest
from gymnasium import spaces
from support.algorithms import CASES
from support.apis import NAMES, ROUNDS, PyMARL, named
from support.readings import Counted, Line, Team
from support.rows import episode, rows, source, vectors

import covey
from covey.core import ActionSpec

pytestmark = pytest.mark.usefixtures("brief_probe")
FOUR = ActionSpec((4,))


def line(**attributes):
    return type("Env", (Line,), attributes)


def first_numbers(self, actions):
    return np.reshape(actions, (3, -1))[:, 0]


@pytest.mark.parametrize(
    ("env", "action"),
    [
        (Line, FOUR),
        (line(num_agents=None), FOUR),
        (line(action_space=spaces.Tuple([spaces.Discrete(4)] * 3)), FOUR),
        (line(action_space=spaces.MultiBinary(3)), ActionSpec((2,))),
        (line(action_space=spaces.MultiDiscrete([[4, 2]] * 3), pay=first_numbers), ActionSpec((4, 2))),
        (line(action_space=spaces.MultiDiscrete([4, 2] * 3), pay=first_numbers), ActionSpec((4, 2))),
        (line(action_space=spaces.Box(0, 2, (3,))), ActionSpec((), (0,), (2,))),
        (line(action_space=spaces.Box(0, 2, (3, 2)), pay=first_numbers), ActionSpec((), (0, 0), (2, 2))),
        (line(observation_space=spaces.Box(0, 9, (2,))), FOUR),
        (line(observation_space=spaces.Tuple([spaces.Box(0, 9, (2,))] * 3), look=lambda s: tuple(Line.look(s))), FOUR),
    ],
)
def test_each_entry_of_a_joint_action_is_an_agents(env, action):
    assert [(len(role.agents), role.action) for role in source(env).spec.roles] == [(3, action)]
    _, actions, played = episode(env)
    assert np.array(vectors(played[1])).tolist() == [[0, 1], [1, 1], [2, 1]]
    assert played[1].reward.tolist() == [np.ravel(own)[0] for own in actions[0].values()]


def test_a_team_reward_goes_to_each_counted_agent():
    _, actions, played = episode(Team)
    assert played[1].reward.tolist() == [sum(actions[0].values())] * 3
    assert source(type("Uncounted", (Team,), {"num_agents": None})).spec.agents == ("agent_0",)
    assert source(Team, split_agents=False).spec.agents == ("agent_0",)


@pytest.mark.parametrize(("count", "agents"), [("num_players", 1), ("n_assets", 1), ("n_uavs", 3)])
def test_only_a_count_of_agents_divides_an_action_that_has_one_reward(count, agents):
    found = source(type("Env", (Team,), {"num_agents": None, count: 3}))
    assert found.spec.size == agents
    assert ("set num_agents = 3" if agents == 1 else "There are 3 agents") in found.probe.notes[0]


def test_a_square_observation_is_a_board_unless_it_comes_as_a_list():
    square = {"observation_space": spaces.Box(0, 9, (3, 3))}
    assert source(line(**square, look=lambda self: np.eye(3))).spec.roles[0].observation.size == 9
    assert source(line(**square, look=lambda self: list(np.eye(3)))).spec.roles[0].observation.size == 3


def test_the_rewards_count_the_agents_of_a_flat_action():
    env = line(num_agents=None, action_space=spaces.MultiDiscrete([4, 2] * 3), pay=first_numbers)
    assert [(len(role.agents), role.action) for role in source(env).spec.roles] == [(3, ActionSpec((4, 2)))]


NAMED = spaces.Dict({"mill": spaces.Discrete(2), "farm": spaces.Discrete(3), "shop": spaces.Discrete(4)})
CHAIN = ["shop", "mill", "farm"]


def in_chain_order(self, actions):
    return [float(actions[name]) for name in CHAIN]


@pytest.mark.parametrize(
    "env",
    [
        line(action_space=NAMED, agents=CHAIN, pay=in_chain_order),
        line(
            action_space=NAMED,
            observation_space=spaces.Box(0, 9, (2,)),
            look=lambda self: np.ones(2),
            pay=lambda self, actions: dict(actions),
        ),
        line(agents=CHAIN, pay=lambda self, actions: dict(reversed(list(zip(CHAIN, actions, strict=True))))),
    ],
)
def test_an_agent_with_a_name_is_paid_its_own_reward(env):
    _, actions, played = episode(env)
    assert [row.reward.tolist() for row in played[1:]] == [list(each.values()) for each in actions]


def test_names_in_gymnasiums_order_are_not_matched_with_positions():
    with pytest.raises(covey.InputError, match=r"Gymnasium sorts the keys.*possible_agents"):
        source(line(action_space=NAMED, pay=in_chain_order))


@pytest.mark.parametrize("pay", [lambda moves: [np.sum(move) for move in moves], lambda moves: np.ravel(moves)[0]])
def test_an_action_space_that_may_be_each_agents_is_refused(pay):
    class Env(Line):
        action_space = spaces.Box(0, 1, (3,))

        def step(self, actions):
            self.time += 1
            return self.look(), pay(actions), False, self.time == ROUNDS, {}

    with pytest.raises(covey.InputError, match=r"step\(\) takes both.*action_space = \[space\] \* 3"):
        source(Env)
    mended = type("Mended", (Env,), {"action_space": [Env.action_space] * 3})
    assert [(len(role.agents), len(role.action.low)) for role in source(mended).spec.roles] == [(3, 3)]


def test_an_observation_without_rows_is_seen_by_all():
    env = line(observation_space=spaces.Discrete(5), look=lambda self: self.time)
    assert rows(env, 3).observations[0].vector.argmax(-1).tolist() == [[0] * 3, [1] * 3, [2] * 3]


def test_dicts_of_arrays_are_divided_entry_by_entry():
    env = line(
        observation_space=spaces.Dict(own=Line.observation_space, price=spaces.Box(0, 9, (1,))),
        action_space=spaces.Dict(order=Line.action_space, bid=spaces.Box(0, 1, (3,))),
        look=lambda self: {"own": Line.look(self), "price": np.float32([7])},
        pay=lambda self, actions: actions["order"],
    )
    _, actions, played = episode(env)
    assert vectors(played[1])[2].tolist() == [2, 1, 7]
    assert played[1].reward.tolist() == [own["order"] for own in actions[0].values()]


def test_one_agents_action_space_may_stand_beside_the_teams_observation_space():
    class Env(Line):
        action_space = spaces.Discrete(4)

        def step(self, actions):
            self.time += 1
            return self.look(), [float(action) for action in actions], False, self.time == ROUNDS, {}

    _, actions, played = episode(Env)
    assert played[1].reward.tolist() == list(actions[0].values())


def test_a_joint_action_that_cannot_be_divided_is_refused():
    env = line(action_space=spaces.MultiDiscrete([4, 4, 4, 2, 2, 2]), pay=lambda self, actions: actions[:3])
    with pytest.raises(
        covey.InputError, match=r"pays 3 agents, but its action space, MultiDiscrete.*cannot be divided"
    ):
        source(env)


def test_spaces_that_reset_makes_and_a_space_of_the_users_own_kind():
    class Rows(spaces.Space):
        pass

    class Env(Line):
        num_agents = action_space = None
        observation_space, n_actions = Rows((3, 2)), 4

        def reset(self, seed=None, options=None):
            self.action_space = Line.action_space
            return super().reset()

        def step(self, actions):
            observation, rewards, _, is_over, _ = super().step(actions)
            return observation, rewards, is_over

    _, actions, played = episode(Env)
    assert (played[1].reward.tolist(), len(actions)) == (list(actions[0].values()), ROUNDS)


def test_pymarl_with_continuous_actions():
    class Env(PyMARL):
        action_space = [spaces.Box(0, 2, (1,))] * 2

        def get_env_info(self):
            return super().get_env_info() | {"action_spaces": self.action_space}

        def step(self, actions):
            return actions[0] - actions[1], True, {}

    _, (actions,), played = episode(Env)
    assert played[1].reward.tolist() == [(actions["agent_0"] - actions["agent_1"]).item()] * 2


def position(action):
    return float(np.arange(4) @ action)


@pytest.mark.parametrize(
    ("read", "attributes", "action"),
    [
        (int, {"n_actions": 4}, FOUR),
        (int, {"action_dim": 4}, FOUR),
        (int, {"action_space": 4}, FOUR),
        (int, {"action_space": ["up", "down", "left", "right"], "n_actions": 4}, FOUR),
        (lambda action: [0, 1, 2, 3][action], {"action_dim": [4, 4, 4]}, FOUR),
        (np.argmax, {"action_dim": 4}, FOUR),
        (np.argmax, {"n_actions": 4}, FOUR),
        (position, {"action_dim": 4}, ActionSpec((), (-1,) * 4, (1,) * 4)),
        (lambda action: np.sum(action * np.arange(2)), {"n_actions": 2}, ActionSpec((), (-1, -1), (1, 1))),
        (np.sum, {"action_dim": 2, "max_action": 3.0}, ActionSpec((), (-3, -3), (3, 3))),
        (np.sum, {"n_actions": 2, "continuous": True}, ActionSpec((), (-1, -1), (1, 1))),
    ],
)
def test_counts_stand_in_for_spaces(read, attributes, action):
    def env():
        return Counted(read, **attributes)

    assert [(len(role.agents), role.action) for role in source(env).spec.roles] == [(3, action)]
    steps = rows(env, 20)
    assert steps.observations[0].vector[1].tolist() == [[0, 1], [1, 1], [2, 1]]
    assert len(np.unique(steps.reward)) >= 4  # every choice reaches the environment


def test_one_hot_actions_are_found_though_only_the_last_pays_and_only_at_the_end():
    class Env(Counted):
        def __init__(self):
            super().__init__(lambda action: np.argmax(action) == 8 and self.time == ROUNDS, n_actions=9)

    assert rows(Env, 200).reward.any()


@pytest.mark.parametrize("count", [{"n_actions": 4}, {"action_dim": 4}, {"action_space": [1, 2, 3]}])
def test_a_count_that_leaves_the_kind_of_action_open_is_refused(count):
    with pytest.raises(covey.InputError, match=r"for each agent.*Discrete\("):
        source(lambda: Counted(np.mean, **count))
    mended = source(lambda: Counted(np.mean, **count | {"action_space": [spaces.Discrete(4)] * 3}))
    assert [(len(role.agents), role.action) for role in mended.spec.roles] == [(3, FOUR)]


def test_counts_with_pymarls_methods():
    class Env(Counted):
        get_obs = Counted.look

        def reset(self):
            return super().reset(), np.zeros(5)

        def step(self, actions):
            _, rewards, is_over, info = super().step(actions)
            return sum(rewards), is_over, info

    _, actions, played = episode(Env)
    assert played[1].reward.tolist() == [sum(actions[0].values())] * 3


def test_counts_with_dicts_by_agent():
    class Env(Counted):
        def look(self):
            return named(super().look()[:2])

        def step(self, actions):
            self.time += 1
            return self.look(), {agent: int(action) for agent, action in actions.items()}, self.time == ROUNDS

    _, actions, played = episode(Env)
    assert (source(Env).spec.agents, played[1].reward.tolist()) == (tuple(NAMES), list(actions[0].values()))


@pytest.mark.parametrize("env", [Line, pytest.param(Counted, marks=pytest.mark.ci)])
def test_a_team_is_trained_and_plays_in_the_environments_own_form(env):
    run = covey.train("ippo", env, steps=2000, algo_options=CASES[0].small, eval_episodes=2, quiet=True)
    policy, game = covey.load(run), env()
    observation = game.reset()[0] if env is Line else game.reset()
    assert list(game.step(policy.act(observation))[1]) == [3, 3, 3]
    assert policy.act({"agent_1": observation[1]}) == {"agent_1": 3}
