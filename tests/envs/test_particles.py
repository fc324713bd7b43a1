"""The particle twins, stepped beside the real mpe2."""

import importlib

import jax.numpy as jnp
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import covey

TWINS = [
    ("spread", "simple_spread_v4", {}),
    ("spread", "simple_spread_v4", {"N": 6, "local_ratio": 0.2, "max_cycles": 40}),
    ("spread", "simple_spread_v4", {"N": 1}),
    ("speaker-listener", "simple_speaker_listener_v4", {}),
    ("reference", "simple_reference_v3", {"local_ratio": 0.7}),
    ("tag", "simple_tag_v4", {}),
    ("tag", "simple_tag_v4", {"num_good": 2, "num_adversaries": 4, "num_obstacles": 0}),
    ("adversary", "simple_adversary_v3", {"N": 3}),
    ("push", "simple_push_v3", {}),
]


def copy_world(real, twin):
    world = real.unwrapped.world
    goals = [getattr(agent, "_goal_b", None) or getattr(agent, "_goal_a", None) for agent in world.agents]
    twin._state = twin._state._replace(
        positions=jnp.array([agent.state.p_pos for agent in world.agents]),
        velocities=jnp.array([agent.state.p_vel for agent in world.agents]),
        landmarks=jnp.array([landmark.state.p_pos for landmark in world.landmarks]).reshape(-1, 2),
        goals=jnp.array([world.landmarks.index(goal) if goal else 0 for goal in goals]),
    )


@pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])
@pytest.mark.parametrize(
    ("task", "module", "options"), TWINS, ids=[f"{task}{options or ''}" for task, _, options in TWINS]
)
def test_agrees_with_mpe2_step_by_step(task, module, options, continuous):
    real = importlib.import_module(f"mpe2.{module}").parallel_env(continuous_actions=continuous, **options)
    twin = covey.to_pettingzoo(task, continuous_actions=continuous, **options)
    assert twin.possible_agents == real.possible_agents
    for i, agent in enumerate(real.possible_agents):
        assert twin.observation_space(agent) == real.observation_space(agent)
        assert twin.action_space(agent) == real.action_space(agent)
        real.action_space(agent).seed(i)
    for seed in range(6):
        real.reset(seed=seed)
        twin.reset(seed=seed)
        for agent in real.unwrapped.world.agents:  # crowded, so that they collide, or far out, so that they stray
            agent.state.p_pos *= [1, 0.15, 1.6][seed % 3]
        copy_world(real, twin)
        while real.agents:
            actions = {agent: real.action_space(agent).sample() for agent in real.agents}
            ours, theirs = twin.step(actions), real.step(actions)
            for agent in actions:
                np.testing.assert_allclose(ours[0][agent], theirs[0][agent], atol=2e-3)
                assert ours[1][agent] == pytest.approx(theirs[1][agent], abs=2e-3, rel=1e-3)
            assert (ours[2], ours[3], twin.agents) == (theirs[2], theirs[3], real.agents)
        np.testing.assert_allclose(twin.state(), real.state(), atol=2e-3)


def test_starts_are_drawn_as_mpe2_draws_them():
    import jax

    from covey.envs.tasks.particles.tasks import Push, Tag

    keys = jax.random.split(jax.random.key(0), 4000)
    tag, push = (jax.jit(jax.vmap(task.reset))(keys)[0] for task in (Tag(), Push()))
    assert np.quantile(tag.positions, [0, 0.25, 1]) == pytest.approx([-1, -0.5, 1], abs=0.02)
    assert np.quantile(tag.landmarks, [0, 0.25, 1]) == pytest.approx([-0.9, -0.45, 0.9], abs=0.02)
    assert np.bincount(push.goals[:, 0]) / 4000 == pytest.approx([0.5, 0.5], abs=0.03)


@pytest.mark.parametrize("task", ["spread", "speaker-listener", "reference", "tag", "adversary", "push"])
def test_is_a_pettingzoo_environment_that_draws_without_a_display(task):
    env = covey.to_pettingzoo(task, render_mode="rgb_array")
    parallel_api_test(env, num_cycles=30)
    env.reset(seed=0)
    first = env.render()
    for _ in range(4):
        env.step(dict.fromkeys(env.agents, 1))
    assert first.shape == (400, 400, 3)
    assert first.std() > 0
    assert (env.render() != first).any()


def test_wrong_actions_are_refused():
    env = covey.to_pettingzoo("spread", n=2)
    env.reset(seed=0)
    with pytest.raises(covey.InputError, match=r"'agent_1'.*out of \[5\].*7"):
        env.step({"agent_0": 0, "agent_1": 7})
    with pytest.raises(covey.InputError, match="none for 'agent_1'"):
        env.step({"agent_0": 0})
