"""A batched simulator is stepped in one call, and gives the rows that its single instances would."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support.algorithms import CASES
from support.rows import source
from support.runs import assert_same_run, stop_at

import covey
from covey.core import VectorEnv
from covey.envs.python_env import InstanceIndex
from covey.envs.stepping.base import REST, STEP
from covey.envs.stepping.pools import LocalPool, open_pool

pytestmark = pytest.mark.usefixtures("brief_probe")
# `Counting` shows its clock and is truncated. At a γ near 1, so small a critic overestimates without bound there.
QUICK = {"algo_options": CASES[0].small | {"gamma": 0.5}, "eval_episodes": 8, "quiet": True}


class Counting(VectorEnv):
    """Each agent names a number that it sees. An episode with an odd seed is terminated early."""

    possible_agents = ("near_0", "far_0", "near_1")
    calls = 0

    def __init__(self, num_envs):
        self.seeds, self.times = np.zeros((2, num_envs), int)

    def observation_space(self, agent):
        return spaces.Dict(number=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def numbers(self, agent):
        return (self.seeds // 2 + self.times**2 + self.possible_agents.index(agent)) % 3

    def observations(self):
        numbers = {agent: self.numbers(agent) for agent in self.possible_agents}
        return {a: {"number": n, "action_mask": np.eye(3)[(n + 1) % 3] == 0} for a, n in numbers.items()}

    def reset(self, indices, seeds):
        self.seeds[indices], self.times[indices] = seeds, 0
        return self.observations()

    def step(self, actions):
        Counting.calls += 1
        rewards = {agent: (actions[agent] == self.numbers(agent)).astype(float) for agent in self.possible_agents}
        self.times += 1
        infos = {agent: {"hit": reward, "time": self.times} for agent, reward in rewards.items()}
        return self.observations(), rewards, (self.seeds % 2 == 1) & (self.times == 2), self.times == 4, infos

    def state(self):
        return self.times[:, None]

    def render(self):
        return np.full((16, 16, 3), 40 * self.times[0], np.uint8)


class Resting(Counting):
    """A method gives the masks, and an agent has no legal action while it sees a 0."""

    def observation_space(self, agent):
        return spaces.Dict(obs=spaces.Discrete(3), state=spaces.Box(0, 9, (1,)))

    def observations(self):
        return {agent: {"obs": self.numbers(agent), "state": self.state()} for agent in self.possible_agents}

    def available_actions(self, agent):
        return np.tri(3, k=-1)[self.numbers(agent)]


@pytest.mark.parametrize(("simulator", "time_limit"), [(Counting, 0), (Counting, 2), (Counting, 3), (Resting, 0)])
def test_a_batch_gives_the_rows_of_single_instances(simulator, time_limit):
    env = source(simulator, info=("hit:sum", "time"), shaping="hit", time_limit=time_limit).env
    batch, singles = open_pool(env, 4, 1, 1), LocalPool(env, [InstanceIndex(1 + i) for i in range(4)])
    generator = np.random.default_rng(0)
    commands = np.array([2, 3, 4, REST])
    for time in range(14):
        discrete = generator.integers(3, size=(4, 3, 1)) * batch.rows.step.acting[..., None]
        for pool in (batch, singles):
            pool.advance(commands, discrete, np.zeros((4, 3, 0), np.float32))
        ours, theirs = (jax.tree.leaves((p.rows.step._replace(state=None), p.rows.shaping)) for p in (batch, singles))
        for first, second in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(first, second, rtol=1e-6)
        going = ~batch.rows.step.terminal
        assert (batch.rows.step.state.vector[going] == singles.rows.step.state.vector[going]).all()
        commands = np.where(batch.rows.step.last | (commands == REST), 5 * time + np.arange(4), STEP)
    assert batch.rows.step.reward.shape == (4, 3)
    assert (batch.rows.step.acting != batch.rows.step.alive).any() == (simulator is Resting)


@pytest.mark.ci
def test_a_batched_simulator_is_learned_in_few_calls_resumed_exactly_and_rendered():
    Counting.calls = 0
    whole = covey.train("mappo", Counting, steps=10_000, out="whole", **QUICK)
    assert whole.evaluation.mean_return == whole.evaluation.lengths.mean
    assert Counting.calls < 10_000 / 2
    covey.train("mappo", Counting, steps=10_000, out="stopped", callbacks=[stop_at(9000)], **QUICK)
    covey.resume("stopped", env=Counting, quiet=True)
    assert_same_run("whole", "stopped")
    assert covey.watch(whole, "replay.gif", Counting).exists()


@pytest.mark.parametrize("is_clipped", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_critic_does_not_feed_on_its_guess_at_a_time_limit(is_clipped, monkeypatch):
    """The state is a clock, whose last value is never trained. No return is above 1 / (1 − γ)."""
    if not is_clipped:
        monkeypatch.setattr("covey.parts.learners.actor_critic.clip_final_values", lambda values, *_: values)
    options = {"gamma": 0.99}
    run = covey.train("mappo", Counting, steps=25_000, algo_options=options, eval_episodes=8, quiet=True)
    assert all(abs(row["value"]) < 100 for row in run.metrics) == is_clipped


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [({"num_envs": 4}, {}, "--algo.num-envs"), ({}, {"workers": 2}, "not for a batched simulator")],
)
def test_what_does_not_apply_is_refused(options, settings, message):
    with pytest.raises(covey.InputError, match=message):
        source(Counting, options, **settings)


def test_a_number_that_is_not_finite_is_named():
    class Late(Counting):
        def step(self, actions):
            outcome = super().step(actions)
            outcome[1]["far_0"][3:] = np.nan
            return outcome

    pool, actions = open_pool(source(Late).env, 4, 1, 1), (np.zeros((4, 3, 1), int), np.zeros((4, 3, 0)))
    pool.advance(np.arange(4) + 10, *actions)
    with pytest.raises(covey.RunError, match="finite.*at step 1 of the episode with seed 13"):
        pool.advance(np.full(4, STEP), *actions)


def test_a_value_outside_a_discrete_space_is_refused():
    class Late(Counting):
        def numbers(self, agent):
            return super().numbers(agent) + 3 * (np.arange(len(self.times)) == 2)

    pool = open_pool(source(Late).env, 4, 1, 1)
    with pytest.raises(covey.RunError, match=r"'near_0', observation\['number'\]: expected 0 to 2, got 5"):
        pool.advance(np.full(4, 4), np.zeros((4, 3, 1), int), np.zeros((4, 3, 0)))
