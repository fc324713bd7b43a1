"""Real packages, unchanged: each trains, and its loaded policy plays it in a plain loop."""

import gymnasium
import jax
import numpy as np
import pettingzoo
import pytest
from support.runs import play

import covey

SMALL = {"hidden": (16,), "num_envs": 2, "rollout_steps": 64, "minibatches": 2}
slow = pytest.mark.slow


def train(env, algo="mappo", steps=200, **settings):
    run = covey.train(algo, env, steps=steps, algo_options=SMALL, eval_episodes=2, quiet=True, **settings)
    assert run.steps >= steps
    assert all(np.isfinite(list(row.values())).all() for row in run.metrics)
    assert max(value for name, value in run.metrics[-1].items() if name in ("grad_norm", "actor_grad_norm")) > 0
    return run


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        pytest.param("sisl/pursuit-v6", {"max_cycles": 20}, marks=slow),
        pytest.param("sisl/multiwalker-v10", {"max_cycles": 20}, marks=slow),
        pytest.param("butterfly/knights_archers_zombies-v11", {"max_cycles": 20}, marks=slow),
    ],
)
def test_pettingzoo(env_id, options):
    run = train(f"pettingzoo:{env_id}", env_options=options)
    env = pettingzoo.make("parallel", env_id, **options)
    assert set(play(covey.load(run), env, seed=0)) == set(env.possible_agents)
    assert covey.watch(run, "replay.gif").stat().st_size > 1000


@pytest.mark.slow
def test_mpe2_with_unlike_agents_and_continuous_actions():
    from mpe2 import simple_speaker_listener_v4

    run = train(simple_speaker_listener_v4, env_options={"continuous_actions": True}, workers=2)
    assert list(run.evaluation.roles) == ["speaker", "listener"]
    assert (
        play(covey.load(run), simple_speaker_listener_v4.parallel_env(continuous_actions=True), seed=0)["listener_0"]
        < 0
    )


def test_tic_tac_toe():
    policy, env = (
        covey.load(train("pettingzoo:classic/tictactoe-v3", "ippo")),
        pettingzoo.make("aec", "classic/tictactoe-v3"),
    )
    env.reset(seed=0)
    for agent in env.agent_iter():
        observation, _, terminated, truncated, _ = env.last()
        action = None if terminated or truncated else policy.act({agent: observation})[agent]
        assert action is None or observation["action_mask"][action]
        env.step(action)


@pytest.mark.parametrize(
    "env_id", ["lbforaging:Foraging-8x8-2p-2f-coop-v3", pytest.param("rware:rware-tiny-2ag-v2", marks=slow)]
)
def test_tuple_style_gymnasium(env_id):
    policy, env = (
        covey.load(train(f"gymnasium:{env_id}", time_limit=30)),
        gymnasium.make(env_id, disable_env_checker=True),
    )
    assert env.action_space.contains(policy.act(env.reset(seed=0)[0]))


@pytest.mark.parametrize(
    ("env_id", "options"),
    [("HeuristicEnemySMAX", {"scenario": "3m"}), pytest.param("overcooked", {"max_steps": 20}, marks=slow)],
)
@pytest.mark.slow
def test_jaxmarl_is_played_in_jax(env_id, options):
    from covey.envs.suites.jaxmarl import make

    with jax.numpy_rank_promotion("allow"):
        run = train(f"jaxmarl:{env_id}", env_options=options)
        env = make(env_id, **options)
        observations, state = env.reset(jax.random.key(0))
        masks = env.get_avail_actions(state) if "SMAX" in env_id else None
    assert run._plan.source.probe is None
    assert ("won" in run.evaluation.metrics) == ("SMAX" in env_id)
    assert list(covey.load(run).act(observations, masks)) == env.agents
