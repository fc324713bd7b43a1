"""Each outside suite is stepped beside its own loop, with the same actions."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.rows import episode, source, vectors

import covey
from covey.core import Action
from covey.envs.stepping.base import STEP
from covey.envs.stepping.pools import open_pool
from covey.envs.suites import jaxmarl, jumanji

ci, slow = pytest.mark.ci, pytest.mark.slow
TINY = {"algo_options": {"hidden": (8,), "num_envs": 2, "rollout_steps": 32, "minibatches": 1}, "quiet": True}


@pytest.fixture(autouse=True)
def _as_their_authors_run_them():
    with jax.numpy_rank_promotion("allow"):
        yield


def jax_episode(name, options=None, **settings):
    """Random legal play. Yields the key and the choices that led to each step, and that step with its shaping."""
    env, generator = source(name, options, **settings).env, np.random.default_rng(0)
    key, advance = jax.random.key(0), jax.jit(env.step)
    world, step = jax.jit(env.reset)(key)
    yield key, None, jax.device_get(step), None
    while not step.last:
        legal = env.spec.real_choices if step.mask is None else step.mask
        choices = np.where(legal, generator.random(legal.shape), -1).argmax(-1)
        key = jax.random.fold_in(key, 1)
        world, step = advance(world, step, Action(jnp.asarray(choices), jnp.zeros((len(choices), 0))), key)
        yield key, choices[:, 0], jax.device_get(step), env.shaping_rewards(world, step)


@pytest.mark.parametrize(
    ("env_id", "options", "is_time_limit"),
    [
        pytest.param("MPE_simple_spread_v3", {}, True, marks=slow),
        pytest.param("hanabi", {}, False, marks=slow),
        pytest.param("overcooked", {"layout": "cramped_room"}, True, marks=ci),
        pytest.param("HeuristicEnemySMAX", {"scenario": "3m", "max_steps": 2}, True, marks=slow),
        pytest.param("HeuristicEnemySMAX", {"scenario": "3m"}, False, marks=slow),
        pytest.param("switch_riddle", {}, False, marks=slow),
    ],
)
def test_jaxmarl(env_id, options, is_time_limit):
    own, shaped = jaxmarl.make(env_id, **options), 0
    advance = jax.jit(lambda *arguments: own.step_env(*arguments))
    for key, choices, step, shaping in jax_episode(f"jaxmarl:{env_id}", options):
        if choices is None:
            observations, state = own.reset(key)
        else:
            actions = dict(zip(own.agents, choices, strict=True))
            observations, state, rewards, dones, info = advance(key, state, actions)
            assert step.reward.tolist() == pytest.approx([float(rewards[agent]) for agent in own.agents], abs=1e-5)
            assert step.last == dones["__all__"]
            if env_id == "overcooked":
                assert shaping.tolist() == [info["shaped_reward"][agent] for agent in own.agents]
                shaped += shaping.sum()
        if step.terminal:
            break
        np.testing.assert_allclose(vectors(step), [observations[agent].ravel() for agent in own.agents], atol=1e-4)
        if step.mask is not None:
            legal = own.get_legal_moves(state) if env_id == "hanabi" else own.get_avail_actions(state)
            assert (step.mask[:, 0] == np.stack([legal[agent] for agent in own.agents])).all()
        if env_id == "hanabi":
            assert np.flatnonzero(step.acting).tolist() == [state.seat_order[state.cur_player_idx.argmax()]]
    assert (step.terminal, step.alive.all()) == (not is_time_limit, is_time_limit)
    assert (shaped > 0) == (env_id == "overcooked")


class Walk:
    """The least that a JaxMARL environment has, with a mask of the wrong length."""

    agents, mask = ("agent_0",), (1, 1)

    def action_space(self, agent):
        from gymnasium.spaces import Discrete

        return Discrete(5)

    def reset(self, key):
        return {"agent_0": jnp.zeros(1)}, jnp.zeros(())

    def step_env(self, key, state, actions):
        return {"agent_0": jnp.zeros(1)}, state, {"agent_0": 0.0}, {"agent_0": True, "__all__": True}, {}

    def get_avail_actions(self, state):
        return {"agent_0": jnp.array(self.mask)}


def test_a_mask_of_the_wrong_length_is_never_padded():
    assert next(jax_episode(Walk))[2].mask.tolist() == [[[True] * 5]]
    with pytest.raises(covey.InputError, match="gives 2 entries for 'agent_0', who has 5 actions"):
        source(type("Partial", (Walk,), {"mask": (1, 0)}))


@slow
def test_a_hanabi_policy_plays_in_jaxmarls_own_loop():
    policy, own = (
        covey.load(covey.train("ippo", "jaxmarl:hanabi", steps=64, eval_episodes=2, **TINY)),
        jaxmarl.make("hanabi"),
    )
    observations, state = own.reset(jax.random.key(1))
    legal = own.get_legal_moves(state)
    actions = policy.act(observations, {agent: {"action_mask": mask} for agent, mask in legal.items()})
    assert all(legal[agent][action] for agent, action in actions.items())
    with pytest.raises(covey.InputError, match="legal moves"):
        policy.act(observations)


@pytest.mark.parametrize(
    ("env_id", "options", "is_time_limit"),
    [
        pytest.param("LevelBasedForaging-v0", {"grid_size": 6, "num_agents": 3, "time_limit": 9}, True, marks=ci),
        pytest.param("Cleaner", {"num_rows": 5, "num_cols": 5, "time_limit": 6}, True, marks=slow),
        pytest.param("RobotWarehouse", {"shelf_rows": 1, "num_agents": 2, "time_limit": 6}, True, marks=slow),
        pytest.param("Connector", {"grid_size": 5, "num_agents": 3}, False, marks=slow),
    ],
)
def test_jumanji(env_id, options, is_time_limit):
    own = jumanji.make(env_id, **options)
    advance = jax.jit(own.step)
    assert own.num_agents == options.get("num_agents", 3)
    state = None
    for key, choices, step, _ in jax_episode(f"jumanji:{env_id}", options):
        state, theirs = jax.jit(own.reset)(key) if choices is None else advance(state, choices)
        assert step.reward.tolist() == pytest.approx(np.broadcast_to(theirs.reward, own.num_agents).tolist())
        assert step.last == theirs.last()
        if not step.terminal:
            assert (step.mask[:, 0] == theirs.observation.action_mask).all()
            assert (np.stack(vectors(step)) == jumanji.agent_views(theirs.observation)).all()
    assert step.terminal != is_time_limit
    assert step.metrics == pytest.approx({name: float(value) for name, value in (theirs.extras or {}).items()})


def test_views_of_a_shared_grid_are_centred_on_each_agent():
    from types import SimpleNamespace

    grid, masks = np.array([[2, 0, 6], [0, 1, 3], [5, 0, 0]]), np.ones((2, 5))
    views = jax.jit(lambda **arrays: jumanji.agent_views(SimpleNamespace(**arrays)))
    first, second = np.asarray(views(grid=grid, action_mask=masks))
    assert first[:81].reshape(9, 9)[4:7, 4:7].tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 0]]
    assert (first[81:].tolist(), second[81:].tolist()) == ([1, 2, 1, 1], [-2, 2, -1, 1])
    tiles = views(grid=np.array([[1, 0], [2, 1]]), agents_locations=np.array([[0, 0], [1, 1]]))
    dirt, walls, crowd = np.asarray(tiles)[1, :243].reshape(3, 9, 9)[:, 3:5, 3:5].tolist()
    assert (dirt, walls, crowd) == ([[0, 1], [0, 0]], [[0, 0], [1, 0]], [[1, 0], [0, 1]])


@pytest.mark.parametrize("env_id", ["tic_tac_toe", pytest.param("leduc_holdem", marks=ci)])
def test_pgx(env_id):
    import pgx

    own, state = pgx.make(env_id), None
    advance = jax.jit(own.step)
    for key, choices, step, _ in jax_episode(f"pgx:{env_id}"):
        state = jax.jit(own.init)(key) if choices is None else advance(state, choices[state.current_player], key)
        state = jax.device_get(state)
        assert (step.reward.tolist(), step.terminal) == (state.rewards.tolist(), state.terminated)
        if not step.terminal:
            mover = int(state.current_player)
            assert np.flatnonzero(step.acting).tolist() == [mover]
            assert (vectors(step)[mover] == state.observation.ravel()).all()
            assert (step.mask[mover, 0] == state.legal_action_mask).all()
            assert not vectors(step)[1 - mover].any()
    assert step.terminal


@pytest.mark.parametrize(("name", "options"), [("leduc_poker", {}), ("kuhn_poker", {"players": 3}), ("goofspiel", {})])
def test_openspiel(name, options):
    import pyspiel

    for play_seed in range(5):
        seed, actions, played = episode(f"openspiel:{name}", options, seed=play_seed)
        state, generator, turn = pyspiel.load_game(name, options).new_initial_state(), random.Random(seed), 0
        while not state.is_terminal():
            if state.is_chance_node():
                outcomes, chances = zip(*state.chance_outcomes(), strict=True)
                state.apply_action(generator.choices(outcomes, chances)[0])
                continue
            row, movers = played[turn], [0, 1] if state.is_simultaneous_node() else [state.current_player()]
            assert np.flatnonzero(row.acting).tolist() == movers
            for mover in movers:
                assert vectors(row)[mover].tolist() == state.information_state_tensor(mover)
                assert np.flatnonzero(row.mask[mover, 0]).tolist() == state.legal_actions(mover)
            chosen, turn = list(actions[turn].values()), turn + 1
            if state.is_simultaneous_node():
                state.apply_actions(chosen)
            else:
                state.apply_action(*chosen)
        assert (turn, played[-1].terminal) == (len(played) - 1, True)
        assert sum(row.reward for row in played).tolist() == state.returns()


@pytest.mark.slow
def test_self_play_on_a_pgx_game_beats_random_play_in_pgxs_own_loop():
    import pgx

    run = covey.train("ippo", "pgx:tic_tac_toe", self_play=True, steps=150_000, quiet=True)
    assert run.evaluation.episodes == 1024
    assert run.evaluation.metrics["wins"].mean > 0.7  # random play wins 44%
    state = pgx.make("tic_tac_toe").init(jax.random.key(0))
    seen = {"observation": state.observation, "action_mask": state.legal_action_mask & (np.arange(9) == 7)}
    assert covey.load(run).act({"player_1": seen}) == {"player_1": 7}


@slow
def test_vmas():
    vmas = pytest.importorskip("vmas")
    env = source("vmas:balance", {"max_steps": 5}).env
    pool, own = open_pool(env, 3, 1, 1), vmas.make_env("balance", 3, max_steps=5, terminated_truncated=True)
    for index in range(3):
        own.seed(10 + index)
        observations = own.reset_at(index)
    generator, commands = np.random.default_rng(0), 10 + np.arange(3)
    for time in range(6):
        actions = generator.uniform(-1, 1, (3, 3, 2)).astype(np.float32)
        pool.advance(commands, np.zeros((3, 3, 0), int), actions)
        step, commands = pool.rows.step, np.full(3, STEP)
        if time:
            observations, rewards, terminated, truncated, _ = own.step(list(actions.swapaxes(0, 1)))
            np.testing.assert_allclose(step.reward, np.stack(rewards, 1), atol=1e-5)
            assert (step.terminal.tolist(), step.last.tolist()) == (
                terminated.tolist(),
                (terminated | truncated).tolist(),
            )
        np.testing.assert_allclose(step.observations[0].vector, np.stack(observations, 1), atol=1e-5)
    assert step.last.all()


@slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("jaxmarl:MPE_simple_tag_v3", {}),
        ("jaxmarl:HeuristicEnemySMAX", {"scenario": "3m"}),
        ("jaxmarl:overcooked", {}),
        ("jaxmarl:overcooked_v2", {"layout": "cramped_room"}),
        ("jumanji:Cleaner", {}),
    ],
)
def test_a_suite_is_rendered(name, options):
    from PIL import Image

    with Image.open(covey.watch("random", "replay.gif", name, env_options=options, time_limit=8)) as replay:
        assert replay.n_frames > 2
        assert len(replay.convert("RGB").getcolors(2**24)) > 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pgx:connect_for", {}, "Did you mean 'connect_four'"),
        ("openspiel:leduc", {}, "Did you mean 'leduc_poker'"),
        ("openspiel:kuhn_poker", {"player": 3}, "Did you mean 'players'"),
        pytest.param("jumanji:Snake-v1", {}, "multi-agent task.*RobotWarehouse", marks=ci),
        pytest.param("jaxmarl:overcooked", {"layout": "cramped"}, "Did you mean 'cramped_room'", marks=ci),
        pytest.param("jaxmarl:storm", {}, "STORM.*not supported", marks=ci),
    ],
)
def test_a_wrong_name_is_refused(name, options, message):
    with pytest.raises(covey.InputError, match=message):
        source(name, options)
