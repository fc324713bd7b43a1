"""How episodes of the JAX suites end: who won, what is a time limit, and whose code takes the step."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from support.rows import source, vectors

import covey
from covey.core.env import blank_action

ci, slow = pytest.mark.ci, pytest.mark.slow


@pytest.fixture(autouse=True)
def _as_their_authors_run_them():
    with jax.numpy_rank_promotion("allow"):
        yield


def episode(name, options=None):
    """The steps of an episode in which everybody takes action 0."""
    env, key = source(name, options).env, jax.random.key(0)
    (world, step), advance = jax.jit(env.reset)(key), jax.jit(env.step)
    steps = [step]
    while not step.last:
        world, step = advance(world, step, blank_action(env.spec), key)
        steps.append(step)
    return steps


class MultiAgentEnv:
    """A project's own copy of JaxMARL's base class."""

    def step(self, key, state, actions):
        *stepped, rewards, dones, info = self.step_env(key, state, actions)
        chosen = jax.tree.map(lambda *both: jnp.where(dones["__all__"], *both), list(self.reset(key)), stepped)
        return *chosen, rewards, dones, info


class Clock(MultiAgentEnv):
    """Shows the time, and pays 1 on each of three steps."""

    agents, max_steps = ("agent_0",), 3

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, key):
        return {"agent_0": jnp.zeros(1)}, jnp.zeros(1)

    def step_env(self, key, state, actions):
        dones = dict.fromkeys(("agent_0", "__all__"), state[0] == 2)
        return {"agent_0": state + 1}, state + 1, {"agent_0": 1.0}, dones, {}


def test_a_subclasss_own_step_is_played_without_the_reset():
    class Generous(Clock):
        def step(self, key, state, actions):
            observations, state, rewards, dones, info = super().step(key, state, actions)
            return observations, state, {"agent_0": 10 * rewards["agent_0"]}, dones, info

    steps = episode(Generous)
    assert [step.reward.item() for step in steps] == [0, 10, 10, 10]
    assert (vectors(steps[-1])[0].item(), steps[-1].terminal) == (3, False)


@pytest.mark.parametrize(
    "step", [MultiAgentEnv.step, lambda self, *arguments: Clock().step(*arguments)], ids=["resets", "delegates"]
)
def test_a_step_that_would_hide_the_last_observation_is_refused(step):
    with pytest.raises(covey.InputError, match=r"Own has a step\(\) of its own.*move the transition into step_env"):
        source(type("Own", (Clock,), {"step": step}))


@ci
def test_the_own_step_of_a_real_jaxmarl_subclass_is_played():
    from jaxmarl.environments import SimpleMPE

    class Flat(SimpleMPE):
        def step(self, key, state, actions):
            observations, state, rewards, dones, info = super().step(key, state, actions)
            return observations, state, dict.fromkeys(rewards, 7.0), dones, info

    assert {step.reward.item() for step in episode(lambda: Flat(max_steps=2))[1:]} == {7}


class BraxState(NamedTuple):
    time: jax.Array
    info: dict


class AutoResetWrapper(NamedTuple):
    """Like Brax's, it replaces the last observation with the first."""

    env: SimpleNamespace

    def step(self, state):
        state, done = self.env.step(state)
        return state._replace(time=jnp.where(done, 0, state.time)), done


class LikeMABrax(Clock):
    max_steps = None

    def __init__(self, falls_at):
        def step(state):
            time = state.time + 1
            return BraxState(time, {"truncation": 1.0 * ((time == 3) & (falls_at != 3))}), time == min(falls_at, 3)

        self.env = AutoResetWrapper(SimpleNamespace(step=step))

    def reset(self, key):
        return {"agent_0": jnp.zeros(1)}, BraxState(jnp.zeros(()), {"truncation": jnp.zeros(())})

    def step_env(self, key, state, actions):
        state, done = self.env.step(state)
        return {"agent_0": state.time[None]}, state, {"agent_0": 1.0}, {"agent_0": done, "__all__": done}, {}


@pytest.mark.parametrize(("falls_at", "terminal", "seen"), [(9, False, 3), (3, True, 0), (2, True, 0)])
def test_braxs_time_limit_bootstraps_from_the_last_observation(falls_at, terminal, seen):
    last = episode(LikeMABrax, {"falls_at": falls_at})[-1]
    assert (last.terminal, last.acting.item(), vectors(last)[0].item()) == (terminal, not terminal, seen)


@ci
def test_the_coin_games_last_step_is_a_time_limit():
    steps = episode("jaxmarl:coin_game", {"num_inner_steps": 3, "num_outer_steps": 2})
    assert (len(steps), steps[-1].terminal, steps[-1].alive.all()) == (7, False, True)


@ci
@pytest.mark.parametrize(
    ("name", "sides", "metrics"),
    [
        ("SMAX", ["ally", "enemy"], ("won/ally", "won/enemy")),
        ("HeuristicEnemySMAX", ["all"], ("won",)),
        ("MPE_simple_tag_v3", ["adversary", "agent"], ()),
        ("MPE_simple_spread_v3", ["all"], ()),
    ],
)
def test_declared_sides(name, sides, metrics):
    spec = source(f"jaxmarl:{name}").spec
    assert ([side.name for side in spec.sides], spec.metrics) == (sides, metrics)


@slow
def test_in_smax_self_play_the_learner_wins_the_games_that_its_army_wins():
    options = {"num_allies": 1, "num_enemies": 1, "map_width": 12, "map_height": 12}
    run = covey.train("ippo", "jaxmarl:SMAX", env_options=options, self_play=True, steps=2000, quiet=True)
    wins, won, lost = (run.evaluation.metrics[name].values for name in ("wins", "won/learner", "won/opponent"))
    assert won[1::2].any()  # in which the learner plays the enemies
    assert (wins[won == 1].all(), wins[lost == 1].any()) == (True, False)


@ci
def test_jumanjis_resetting_wrappers_are_taken_off_and_others_are_refused():
    from jumanji import wrappers

    from covey.envs.suites import jumanji

    class Bonus(wrappers.Wrapper):
        def step(self, state, action):
            state, step = self._env.step(state, action)
            return state, step.replace(reward=step.reward + 2)

    plain = jumanji.make("LevelBasedForaging", time_limit=2)
    expected, found = (episode(lambda e=env: e)[-1] for env in (plain, Bonus(wrappers.VmapAutoResetWrapper(plain))))
    np.testing.assert_array_equal(vectors(found), vectors(expected))
    assert (found.terminal, found.reward.tolist()) == (False, [2, 2])
    with pytest.raises(covey.InputError, match="resets the environment"):
        source(type("Resetting", (wrappers.AutoResetWrapper,), {})(plain))
