"""How an actor-critic keeps exploring, how far it looks ahead, and what its critic reads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled import Course
from support.small_tasks import Votes, team_of
from support.updates import updates

import covey
from covey.core import ActionSpec, Env
from covey.parts.learners import on_policy
from covey.training.collectors import jax_env

SMALL = {"hidden": (16,), "num_envs": 16, "rollout_steps": 128, "lr": 5e-3, "minibatches": 1, "entropy_coef": 0.01}


def train(algorithm, env, steps):
    return covey.train(algorithm, env, steps=steps, eval_episodes=8, quiet=True)


class Noisy(Votes):
    def step(self, state, actions, key):
        return (), self.show(actions.discrete.sum() + 4 * jax.random.normal(key), True)


@pytest.mark.optimised
@pytest.mark.parametrize("target", [1.0, pytest.param(0.0, marks=pytest.mark.ci)])
def test_the_entropy_follows_its_target_as_a_share_of_the_legal_choices(target):
    run = train(covey.IPPO(**SMALL | {"entropy_coef": 0.03}, entropy_target=target), Noisy, 100_000)
    share = np.mean([row["entropy"] for row in run.metrics[55:65]]) / np.log(2)
    assert share == pytest.approx(0.4 * target, abs=0.1)


def test_an_entropy_target_is_refused_for_continuous_actions():
    with pytest.raises(covey.InputError, match="for discrete actions"):
        covey.Trainer(covey.IPPO(entropy_target=0.5), "spread", env_options={"continuous_actions": True})


class Patience(Env):
    """The first choice pays 1 at once, or 2 on the third step, which ends the episode."""

    spec = team_of(1, 4, ActionSpec((2,)))

    def __init__(self, ending="terminal"):
        self.ending = ending

    def reset(self, key):
        return (0, 0), self.timestep([jnp.zeros((1, 4)).at[0, 0].set(1)])

    def step(self, state, actions, key):
        time, waits = state[0] + 1, jnp.where(state[0] == 0, actions.discrete[0, 0], state[1])
        seen = jnp.stack([0, time == 1, time == 2, waits])[None].astype(jnp.float32)
        reward = jnp.where(waits, 2.0 * (time == 3), time == 1)
        return (time, waits), self.timestep([seen], reward=reward, **{self.ending: time == 3})


@pytest.mark.parametrize(
    ("ending", "gamma", "expected"), [("terminal", 0.99, 2), pytest.param("truncated", 0.5, 1, marks=pytest.mark.ci)]
)
def test_the_discount_rises_only_where_episodes_end_by_the_rules(ending, gamma, expected):
    algorithm = covey.IPPO(**SMALL | {"entropy_coef": 0.3}, gamma=0.5, episodic_gamma=0.99)
    run = train(algorithm, lambda: Patience(ending), 15_000)
    assert run.metrics[-1]["gamma"] == pytest.approx(gamma, abs=0.01)
    assert run.evaluation.mean_return == expected


class Wage(Env):
    """Each of 12 steps pays 1, and nothing that the agent sees tells them apart."""

    spec = team_of(1, 1, ActionSpec((2,)))

    def reset(self, key):
        return 0, self.timestep([jnp.ones((1, 1))])

    def step(self, time, actions, key):
        return time + 1, self.timestep([jnp.ones((1, 1))], reward=1.0, terminal=time == 11)


@pytest.mark.parametrize("critic", ["agent", pytest.param("team", marks=pytest.mark.ci)])
def test_a_critic_with_a_deadline_values_the_steps_that_are_left(critic):
    algorithm = covey.MAPPO(**SMALL | {"lr": 0.02}, gamma=1.0, deadline=12, critic=critic)  # episodes span rollouts
    pure, key, values = covey.load(train(algorithm, Wage, 20_000)).pure, jax.random.key(0), []
    memory, step = pure.initial_memory(), Wage().reset(key)[1]
    for time in range(12):
        memory, _, found = pure.act_and_value(memory, step._replace(first=jnp.array(time == 0)), key)
        values.append(found["all"].item())
    assert values == pytest.approx(range(12, 0, -1), abs=0.7)


class Famine(Env):
    """Actions move an agent about, and only the first few steps pay anything."""

    spec = team_of(1, 1, ActionSpec((2,)))

    def reset(self, key):
        return (0, 0.0), self.timestep([jnp.zeros((1, 1))])

    def step(self, state, actions, key):
        time, place = state[0] + 1, 0.5 * state[1] + actions.discrete[0, 0]
        return (time, place), self.timestep([place[None, None]], reward=(time < 8) * place, truncated=time == 10**6)


def test_the_critics_errors_are_not_magnified_in_a_rollout_without_rewards():
    class Logging(covey.IAC):
        def after_gradient_step(self, step):
            return {"advantage_size": step.batch.targets.advantages.std()}

    sizes = updates(Logging(hidden=(16,), num_envs=16, rollout_steps=128), Famine())[1]["advantage_size"]
    assert sizes[0] == pytest.approx(1, abs=0.01)
    assert 0 < sizes[1:].max() < 0.2


class Coins(Env):
    """Each agent sees a coin, and is paid its own coin plus its team-mate's twice."""

    spec = team_of(2, 1, ActionSpec((2,)))

    def reset(self, key):
        coins = jax.random.bernoulli(key, shape=(2,)).astype(jnp.float32)
        return coins, self.timestep([coins[:, None]])

    def step(self, coins, actions, key):
        return coins, self.timestep([jnp.zeros((2, 1))], reward=coins + 2 * coins[::-1], terminal=True)


def test_a_teams_value_on_a_shared_trunk_explains_rewards_that_differ_and_depend_on_others():
    algorithm = covey.MAPPO(**SMALL | {"lr": 0.02}, share_trunk=True, critic="team", agent_ids=False)
    assert train(algorithm, Coins, 15_000).metrics[-1]["critic_loss"] < 0.005  # one value for both would leave 0.05


@pytest.mark.ci
def test_reading_a_rollout_by_rows_and_resetting_a_few_at_a_time_change_nothing(monkeypatch):
    def metrics(rollout_bytes, resets):
        monkeypatch.setattr(on_policy, "_LARGE_ROLLOUT_BYTES", rollout_bytes)
        monkeypatch.setattr(jax_env, "_FEWEST_RESETS", resets)
        return updates(covey.MAPPO(**SMALL | {"rollout_steps": 400}), Course())[1]

    whole, in_parts = metrics(2**30, 16), metrics(0, 3)
    assert whole["length"].all()
    for name in ("return", "length", "critic_loss", "actor_loss"):
        np.testing.assert_allclose(in_parts[name], whole[name], rtol=1e-3, atol=1e-5)
