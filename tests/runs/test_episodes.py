"""What decides an episode beside its seed: its scenario, and who plays each team."""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from support.contests import always
from support.small_tasks import team_of

import covey
from covey.api.matches import open_for
from covey.core import Action, ActionSpec, Env, Policy, Team
from covey.play.assignment import AssignedTeam, TeamAssignment
from covey.play.players import Pool, RandomPolicy


class Windy(Env):
    """Each of two steps pays the wind, and the first agent's choice."""

    spec = team_of(2, 1, ActionSpec((4,)))

    def __init__(self):
        self.traces = 0

    def reset(self, key, wind=0.0, gusts=0):
        self.traces += 1
        return (wind, 0), self.timestep([jnp.full((2, 1), wind)])

    def step(self, state, actions, key):
        (wind, time), choice = state, actions.discrete[0, 0]
        return (wind, time + 1), self.timestep([jnp.full((2, 1), wind)], reward=wind + choice, terminal=time == 1)


@contextlib.contextmanager
def evaluator_of(env, player=None, **settings):
    source = open_for(None, env, {}, settings)
    members = (AssignedTeam(Team.of(source.spec), player or always(0)),)
    with contextlib.closing(source.evaluator(TeamAssignment(source.spec, members))) as evaluator:
        yield evaluator


def returns(evaluator, episodes=5, policies=None, **options):
    found = evaluator.evaluate(policies or {}, episodes, "test", **options)
    return next(iter(found.teams.values())).values.tolist()


def test_pettingzoos_options_are_the_scenario():
    env = covey.to_pettingzoo(Windy())
    assert [env.reset(options=options)[0]["agent_0"].tolist() for options in ({"wind": 3}, None)] == [[3], [0]]


class Constant(Policy):
    choice: jax.Array

    def act(self, memory, step, noise, mode):
        return None, Action(jnp.full((2, 1), self.choice), jnp.zeros((2, 0))), None


def test_a_pool_draws_one_of_its_unlike_players_for_each_episode_by_their_chances():
    team = Team.of(Windy.spec)
    script = always(3).init(team, None, None)
    pool = Pool.of([Constant(jnp.array(0)), script, Constant(jnp.array(1)), RandomPolicy(team)], [1, 2, 5, 0])
    assert len(pool.stacks) == 3
    with evaluator_of(Windy, covey.IPPO(), teams="all") as evaluator:
        shares = np.bincount(np.int32(returns(evaluator, 1000, {"all": pool})), minlength=7) / 1000
        np.testing.assert_allclose(shares, [1 / 8, 0, 5 / 8, 0, 0, 0, 2 / 8], atol=0.04)
        assert shares[[1, 3, 4, 5]].sum() == 0  # which a change of player within an episode would give
        at_random = dataclasses.replace(pool, chances=jnp.float32([0, 0, 0, 1]))
        assert set(returns(evaluator, 1000, {"all": at_random})) == set(range(7))
