"""Laws that hold for any input, tried on the same generated cases each time."""

import json
import math
from pathlib import Path

import jax
import numpy as np
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings, strategies as st

import covey
from covey.cli.help import show_value
from covey.core import Action, ActionSpec, EnvSpec, LinkSpec, ObservationSpec, Role, RolloutShape, Side
from covey.core.env import blank_step
from covey.envs.spaces.codecs import ActionCodec, ObservationCodec
from covey.envs.spaces.descriptions import describe
from covey.parts import agent_transitions, lambda_returns
from covey.parts.rl.replay import Replay
from covey.play.side_swap import SideSwap
from covey.storage.config_files import read_toml, toml_text

quick = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
few = settings(quick, max_examples=8)  # where each case compiles for its own shapes
seeds = st.integers(0, 2**31 - 1)

_shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
_leaf_spaces = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 6), start=st.integers(-3, 3)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, st.integers(1, 4)),
    st.builds(spaces.Box, st.integers(-9, 0), st.integers(1, 99), _shapes, st.sampled_from([np.float32, np.int32])),
)
any_space = st.recursive(
    _leaf_spaces,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


def as_stored(space, action):
    return json.loads(json.dumps(describe(space, action=action)))


@quick
@given(any_space, seeds)
def test_an_action_survives_its_codec(space, seed):
    space.seed(seed)
    codec, action = ActionCodec(as_stored(space, action=True)), space.sample()
    discrete, continuous = np.zeros(len(codec.spec.choices), np.int32), np.zeros(len(codec.spec.low), np.float32)
    codec.encode(action, discrete, continuous)
    decoded = codec.decode(discrete.tolist(), continuous)
    assert space.contains(decoded)
    np.testing.assert_array_equal(spaces.flatten(space, decoded), spaces.flatten(space, action))


@quick
@given(any_space, seeds)
def test_an_observation_is_encoded_as_gymnasium_flattens_it(space, seed):
    space.seed(seed)
    codec, observation = ObservationCodec(as_stored(space, action=False)), space.sample()
    vector = np.full(codec.spec.size, np.nan, np.float32)
    codec.encode(observation, vector, [])
    np.testing.assert_array_equal(vector, spaces.flatten(space, observation))


any_settings = st.builds(
    covey.MAPPO,
    hidden=st.lists(st.integers(1, 5000), min_size=1, max_size=4),
    lr=st.floats(1e-12, 1000),
    rollout_steps=st.integers(1, 10**12),
    recurrent=st.booleans(),
    activation=st.sampled_from(["relu", "tanh"]),
)


@quick
@given(any_settings)
def test_settings_survive_a_config_file_and_the_form_that_the_help_shows(algorithm):
    Path("config.toml").write_text(toml_text(algorithm.values()))
    assert covey.MAPPO(**read_toml(Path("config.toml"))) == algorithm
    assert covey.MAPPO(**{name: show_value(value) for name, value in algorithm.values().items()}) == algorithm


_awkward_text = st.lists(st.sampled_from(["\n", "\r", "#", '"', "'", "\\", "\xa0", "a = 2M", "b = True", "[1k]", "é"]))
_text = st.text(max_size=8) | _awkward_text.map("".join)
_plain_data = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | _text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_text, inner, max_size=3),
    max_leaves=8,
)


@quick
@given(st.dictionaries(_text, _plain_data, max_size=4))
def test_plain_data_survives_a_config_file(options):
    Path("config.toml").write_bytes(toml_text({"env": options}).encode())
    assert read_toml(Path("config.toml")) == {"env": options}


def random_steps(random, length, agents):
    """Episodes in which agents die at random, and which end by termination or by a time limit."""
    rows, alive, was_last = [], np.ones(agents, bool), True
    for _ in range(length):
        before = np.ones(agents, bool) if was_last else alive
        alive = before if was_last else before & (random.random(agents) > 0.25)
        last = not was_last and (not alive.any() or random.random() < 0.2)
        rows.append((alive, before & ~alive, was_last := last))
    alive, terminated, last = map(np.array, zip(*rows, strict=True))
    spec = EnvSpec((Role("agent", tuple(map(str, range(agents))), ObservationSpec(1), ActionSpec((2,))),))
    reward = random.normal(size=alive.shape).astype(np.float32)
    return blank_step(spec, (length,))._replace(reward=reward, alive=alive, terminated=terminated, last=last)


_returns = jax.jit(lambda steps, *rest: lambda_returns(agent_transitions(steps), *rest))


@quick
@given(seeds, st.floats(0, 1), st.floats(0, 1))
def test_lambda_returns_equal_a_forward_sum_of_td_errors(seed, gamma, trace):
    random = np.random.default_rng(seed)
    steps, values = random_steps(random, 12, 3), random.normal(size=(12, 3)).astype(np.float32)
    expected = values[:-1].astype(float)
    for start, agent in np.ndindex(expected.shape):
        for time in range(start, 11):
            if not steps.alive[time, agent] or steps.last[time]:
                break
            following = 0 if steps.terminated[time + 1, agent] else values[time + 1, agent]
            error = steps.reward[time + 1, agent] + gamma * following - values[time, agent]
            expected[start, agent] += (gamma * trace) ** (time - start) * error
    np.testing.assert_allclose(_returns(steps, values, gamma, trace), expected, atol=1e-4)


@few
@given(st.integers(2, 4), st.integers(1, 3), st.integers(1, 30), st.integers(1, 9))
def test_replay_gives_every_run_of_rows_that_it_still_holds_and_no_other(length, envs, size, rollouts):
    replay, add = Replay.empty(np.zeros(2, np.int32), size, RolloutShape(length, envs)), jax.jit(Replay.add)
    for number in range(rollouts):
        replay = add(replay, np.stack(np.mgrid[number * length : (number + 1) * length, :envs], -1))
    times, places = np.moveaxis(
        jax.jit(Replay.sample, static_argnums=(2, 3))(replay, jax.random.key(0), 2000, 1), -1, 0
    )
    held = min(math.ceil(size / (length * envs)), rollouts) * length
    assert (times[1] == times[0] + 1).all()
    assert (places[1] == places[0]).all()
    starts = {(time, env) for time in range(rollouts * length - held, rollouts * length - 1) for env in range(envs)}
    assert set(zip(times[0].tolist(), places[0].tolist(), strict=True)) == starts


@few
@given(st.lists(st.integers(1, 3), min_size=1, max_size=2), st.booleans(), seeds)
def test_a_side_swap_is_its_own_inverse(counts, sides_share_roles, seed):
    names = {side: [[f"{side}{kind}_{i}" for i in range(count)] for kind, count in enumerate(counts)] for side in "ab"}
    groups = [(kind, agents) for side in "ab" for kind, agents in enumerate(names[side])]
    if sides_share_roles:
        groups = [(kind, a + b) for kind, (a, b) in enumerate(zip(*names.values(), strict=True))]
    roles = tuple(
        Role(agents[0], tuple(agents), ObservationSpec(kind + 1), ActionSpec((3,))) for kind, agents in groups
    )
    sides = tuple(Side(side, tuple(agent for agents in names[side] for agent in agents)) for side in "ab")
    spec, random = EnvSpec(roles, sides=sides, masked=True, links=LinkSpec(neighbours=2)), np.random.default_rng(seed)
    step = jax.tree.map(lambda x: random.integers(-1, spec.size, x.shape).astype(x.dtype), blank_step(spec))
    step = step._replace(reward=np.arange(spec.size, dtype=np.float32))
    action = Action(random.integers(3, size=(spec.size, 1)), np.zeros((spec.size, 0)))
    swap = jax.jit(lambda step, action: (SideSwap(spec).step(step, np.True_), SideSwap(spec).actions(action, np.True_)))
    once = swap(step, action)
    assert (once[0].reward != step.reward).all()
    jax.tree.map(np.testing.assert_array_equal, swap(*once), (step, action))
