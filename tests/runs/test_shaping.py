"""`--shaping`: an info entry is added to training rewards, fades out, and never reaches a score."""

import jax.numpy as jnp
import numpy as np
import pytest
from support.algorithms import CASES
from support.apis import NAMES, ROUNDS, Lists, Parallel
from support.rows import source
from support.runs import assert_same_run, stop_at

import covey
from covey.core import ActionSpec, Env, EnvSpec, ObservationSpec, Role
from covey.envs.stepping.base import STEP
from covey.envs.stepping.pools import open_pool

QUICK = {"algo_options": CASES[0].small, "eval_episodes": 8, "quiet": True}


class Hinting(Parallel):
    """It pays nothing. What the agents would have earned is in the info."""

    def step(self, actions):
        observations, earned, *flags, _ = super().step(actions)
        return observations, dict.fromkeys(NAMES, 0), *flags, {name: {"hint": earned[name]} for name in NAMES}


class Steady(Env):
    """It pays 1 on every step, and has a metric of 10."""

    spec = EnvSpec((Role("agent", ("agent_0",), ObservationSpec(1), ActionSpec((2,))),), metrics=("hint",))

    def reset(self, key):
        return 0, self.timestep([jnp.zeros((1, 1))], metrics={"hint": 10})

    def step(self, time, actions, key):
        return time + 1, self.timestep([jnp.zeros((1, 1))], reward=1, truncated=time >= 2, metrics={"hint": 10})


@pytest.mark.ci
def test_shaping_teaches_what_the_rewards_do_not_and_resumes_exactly():
    settings = {"steps": 6000, "shaping": "hint", "info": ["hint:sum"], **QUICK}
    whole = covey.train("mappo", Hinting, out="whole", **settings)
    halfway = next(row for row in whole.metrics if row["steps"] >= 3000)
    assert halfway["info/hint"] > 0.85 * ROUNDS  # random play gets a third
    assert {row["return"] for row in whole.metrics} == {whole.evaluation.mean_return} == {0}
    covey.train("mappo", Hinting, out="stopped", callbacks=[stop_at(1000)], **settings)
    covey.resume("stopped", env=Hinting, quiet=True)
    assert_same_run("whole", "stopped")


def test_the_weight_falls_from_one_to_zero_by_half_time():
    def rewards(update):
        steps = update.rollout.steps
        paid = steps.reward[..., 0]
        return {
            "least": paid.min(where=~steps.first, initial=99),
            "most": paid.max(),
            "on_resets": (paid * steps.first).sum(),
            "expected": 1 + 10 * (1 - 2 * update.progress.fraction).clip(0),
        }

    run = covey.train("ippo", Steady, steps=3000, shaping="hint", hook=rewards, **QUICK)
    found = {name: [row[f"hook/{name}"] for row in run.metrics] for name in ("least", "most", "on_resets", "expected")}
    assert found["least"] == found["most"] == pytest.approx(found["expected"])
    assert (found["most"][0], found["most"][-1], set(found["on_resets"])) == (11, 1, {0})
    assert {row["return"] for row in run.metrics} == {3}


@pytest.mark.parametrize(("value", "expected"), [(2, [2, 2]), ([1, 3], [1, 3]), ({"agent_1": 5, "agent_0": 4}, [4, 5])])
def test_an_entry_is_one_number_or_one_for_each_agent(value, expected):
    class Common(Lists):
        def step(self, actions):
            return *super().step(actions)[:3], {"hint": value}

    pool, actions = (
        open_pool(source(Common, shaping="hint").env, 1, 1, 30),
        (np.zeros((1, 2, 1), int), np.zeros((1, 2, 0))),
    )
    for command in (0, STEP):
        pool.advance(np.array([command]), *actions)
    assert pool.rows.shaping[0].tolist() == expected


@pytest.mark.parametrize("env", [Hinting, Steady])
def test_a_misspelt_entry_is_refused(env):
    with pytest.raises(covey.InputError, match="Did you mean 'hint'"):
        source(env, shaping="hints")
