"""What sets, attention, the graph network and the cells promise, on random weights."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import covey
from covey.core import ActionSpec, EntitySpec, EnvSpec, Links, LinkSpec, Observation, ObservationSpec, Role, Side, Team
from covey.core.env import blank_step
from covey.parts import Inputs, TeamNetwork, TeamNormaliser
from covey.parts.layers import attention, cells, dense as layers
from covey.parts.layers.entities import join_entities, split_entities
from covey.parts.layers.settings import ArchitectureSettings
from covey.registry import TASKS, task_class

RANDOM = np.random.default_rng(0)


def team_of(count, agents=1, **env):
    """Two numbers of an agent's own, `count` targets of three, and their flags. It can wait, or aim at a target."""
    targets = EntitySpec("targets", count, ((2, 3),), presence=2 + 3 * count, targeted=True)
    observation = ObservationSpec(2 + 4 * count, entities=(targets,))
    role = Role("agent", tuple(f"agent_{i}" for i in range(agents)), observation, ActionSpec((1 + count,)))
    return Team.of(EnvSpec((role,), **env))


def network_for(team, **settings):
    settings = ArchitectureSettings(**{"network": "attention", "agent_ids": False, "hidden": (8, 8)} | settings)
    return TeamNetwork(team, settings, jax.random.key(0), outputs=team.action_size, scores_actions=True)


def scores(rows, present, **settings):
    vector = jnp.concatenate([jnp.ones(2), jnp.ravel(rows), jnp.array(present, float)])[None]
    inputs = Inputs((Observation(vector),), jnp.array(True), jnp.ones(1, bool))
    return np.asarray(jax.jit(lambda: network_for(team_of(len(rows)), **settings).step(None, inputs)[1][0])())


@pytest.mark.parametrize("settings", [{"attention_layers": 0}, {"attention_layers": 1}, {"network": "sets"}], ids=str)
@pytest.mark.ci
def test_permuting_entities_permutes_their_actions_and_nothing_else(settings):
    rows, order = RANDOM.normal(size=(4, 3)), [2, 0, 3, 1]
    before, after = (scores(each, [1] * 4, **settings) for each in (rows, rows[order]))
    np.testing.assert_allclose(after, [before[0], *before[1:][order]], atol=1e-5)
    assert len(set(before.round(4))) == 5


@pytest.mark.parametrize("network", ["sets", pytest.param("attention", marks=pytest.mark.ci)])
def test_padding_changes_nothing_and_the_same_weights_take_any_number(network):
    rows = RANDOM.normal(size=(3, 3))
    padded = scores(np.vstack([rows[:1], np.full((2, 3), np.nan), rows[1:]]), [1, 0, 0, 1, 1], network=network)
    np.testing.assert_allclose(padded[[0, 1, 4, 5]], scores(rows, [1, 1, 1], network=network), atol=1e-5)
    assert np.isfinite(scores(rows, [0, 0, 0], network=network)).all()


def test_rows_of_zeros_can_stand_for_absent_entities_and_then_stay_zeros():
    spec = ObservationSpec(4, entities=(EntitySpec("units", 3, ((1, 1),), zeros_are_absent=True),))
    team = Team.of(EnvSpec((Role("agent", ("agent_0",), spec, ActionSpec((2,))),)))
    step = blank_step(team.env)._replace(
        observations=(Observation(jnp.array([[5.0, 1, 0, 7]])),), alive=jnp.ones(1, bool)
    )
    (normalised,) = jax.jit(lambda: TeamNormaliser.start(team, True, entities=True).update(step)(step))()
    np.testing.assert_allclose(normalised.vector[0], [0, 0.2, 0, 1.4], atol=1e-4)
    assert split_entities(spec, normalised.vector)[2][0].tolist() == [[True, False, True]]


def test_entities_share_their_moments_and_padding_is_not_counted():
    team = team_of(3)
    rows = np.array([[1.0] * 3, [3.0] * 3, [1e6] * 3])
    vector = jnp.concatenate([jnp.zeros(2), rows.ravel(), jnp.array([1.0, 1, 0])])[None]
    step = blank_step(team.env)._replace(observations=(Observation(vector),), alive=jnp.ones(1, bool))
    (normalised,) = TeamNormaliser.start(team, True, entities=True).update(step)(step)
    np.testing.assert_allclose(normalised.vector[0, 2:], [-1] * 3 + [1] * 3 + [0] * 3 + [1, 1, 0], atol=1e-4)


def test_entities_that_overlap_or_overrun_are_refused():
    for blocks in [((0, 2), (3, 1)), ((6, 2),)]:
        with pytest.raises(covey.InputError, match="overlap, or do not fit"):
            ObservationSpec(8, entities=(EntitySpec("things", 2, blocks),))


@pytest.mark.parametrize("name", [name for name, path in TASKS.items() if path.startswith("particles")])
@pytest.mark.ci
def test_a_particle_tasks_entities_are_where_it_says(name):
    task = task_class(name)(**{"num_good": 2} if name == "tag" else {})
    world, _ = task.reset(jax.random.key(0))
    world = world._replace(velocities=jnp.asarray(RANDOM.normal(size=world.velocities.shape), jnp.float32))
    for role, place, vectors in zip(task.spec.roles, task.spec.slices, task.observe(world), strict=True):
        own, rows, present = split_entities(role.observation, vectors[0])
        if not rows:
            assert role.name == "speaker"
            continue
        np.testing.assert_array_equal(join_entities(role.observation, own, rows, present), vectors[0])
        others = np.delete(np.arange(task.spec.size), place.start)
        seen = (
            [world.landmarks]
            if name in ("speaker-listener", "reference")
            else [world.landmarks, world.positions[others]]
        )
        offsets = np.concatenate([each[:, :2] for each in rows])
        np.testing.assert_allclose(offsets, np.concatenate(seen) - world.positions[None, place.start], atol=1e-6)
        if name == "tag":
            np.testing.assert_array_equal(rows[-1][:, 2:], world.velocities[others[others >= 3]])


def heard_by_the_first(links, acting=(True,) * 4, env=None, **settings):
    """The agents on whose observations the first one's outputs depend."""
    team = team_of(1, agents=4, **env or {})
    network = network_for(team, **{"network": "graph", "graph_layers": 1} | settings)
    vector = jnp.asarray(RANDOM.uniform(0.1, 1, size=(4, 6)), jnp.float32)

    def first(vector):
        inputs = Inputs((Observation(vector),), jnp.array(True), jnp.array(acting))
        return network.step(None, inputs, Links(**{name: jnp.array(x) for name, x in links.items()}))[1][0].sum()

    return np.flatnonzero(jax.jit(jax.grad(first))(vector).any(1)).tolist()


CHAIN = {"neighbours": [[1, -1], [0, 2], [1, 3], [2, -1]]}
LINE = {"positions": [[0.0, 0], [0, 0], [0, 0.9], [0, 1.1]]}
SIDES = (Side("a", ("agent_0", "agent_3")), Side("b", ("agent_1", "agent_2")))


@pytest.mark.parametrize(
    ("links", "options", "expected"),
    [
        ({}, {}, [0, 1, 2, 3]),
        ({}, {"network": "attention"}, [0]),
        ({}, {"acting": [True, True, False, True], "share_weights": False}, [0, 1, 3]),
        ({"can_send": [True, False, True, False]}, {}, [0, 2]),
        ({}, {"env": {"sides": SIDES}}, [0, 3]),
        (CHAIN, {}, [0, 1]),
        (CHAIN, {"graph_layers": 2}, [0, 1, 2]),
        (CHAIN, {"acting": [True, False, True, True], "graph_layers": 2}, [0]),
        (CHAIN, {"env": {"sides": SIDES}}, [0]),
        (LINE, {"graph_radius": 1, "env": {"links": LinkSpec(positions=2)}}, [0, 1, 2]),  # one is at distance 0
    ],
)
@pytest.mark.ci
def test_messages_follow_the_graph(links, options, expected):
    assert heard_by_the_first(links, **options) == expected


@pytest.mark.slow
def test_a_list_of_all_the_others_equals_no_list():
    team = team_of(2, agents=3)
    network, vector = network_for(team, network="graph"), jnp.asarray(RANDOM.uniform(size=(5, 3, 10)), jnp.float32)
    inputs = Inputs((Observation(vector),), jnp.ones(5, bool), jnp.ones((5, 3), bool))
    listed = Links(neighbours=jnp.tile(jnp.array([[2, 1, 0], [-1, 0, 2], [0, 1, -1]]), (5, 1, 1)))
    np.testing.assert_allclose(*(network.step(None, inputs, links)[1] for links in (listed, Links())), atol=1e-5)


def test_an_lstm_follows_its_equations():
    lstm, x = cells.LSTM(3, 2, jax.random.key(0)), RANDOM.normal(size=(3, 1, 3)).astype("f")
    first, acting = np.array([True, False, False]), np.array([[True], [False], [True]])
    after, outputs = lstm(jnp.full((1, 4), jnp.nan), x, first, acting)
    hidden, cell = np.zeros((2, 2))
    for t in (0, 2):  # on the row between, the agent does not act
        pairs = (x[t, 0], lstm.input_layer), (hidden, lstm.recurrent_layer)
        forget, write, read, candidate = np.split(sum(v @ layer.weight + layer.bias for v, layer in pairs), 4)
        cell = jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(write) * np.tanh(candidate)
        hidden = jax.nn.sigmoid(read) * np.tanh(cell)
    np.testing.assert_allclose(after[-1, 0], np.concatenate([hidden, cell]), atol=1e-6)
    np.testing.assert_allclose(outputs[-1, 0], hidden, atol=1e-6)


@pytest.mark.ci
def test_other_devices_compute_the_same_with_none_of_the_cpu_forms(monkeypatch):
    image = covey.core.ImageSpec((20, 17, 2), "float32")
    role = dataclasses.replace(
        team_of(1, agents=2).roles[0], observation=ObservationSpec(3, (image,), (EntitySpec("things", 3, ((0, 1),)),))
    )
    team = Team.of(EnvSpec((role,)))
    network = network_for(team, recurrent=True)
    vector, pixels = (RANDOM.normal(size=(4, 3, 2, *shape)).astype("f") for shape in ((3,), image.shape))
    inputs = Inputs((Observation(vector, (pixels,)),), RANDOM.random((4, 3)) < 0.3, RANDOM.random((4, 3, 2)) < 0.7)

    def results():
        def loss(network):
            return sum(jnp.sin(part).sum() for part in network.unroll(jnp.ones((3, 2, 8)), inputs))

        traced = jax.jit(jax.value_and_grad(loss)).trace(network)
        return "optimization_barrier" in str(traced.jaxpr), jax.tree.leaves(traced.lower().compile()(network))

    has_barriers, on_cpu = results()
    for module in (attention, cells, layers):
        monkeypatch.setattr(module, "on_cpu", lambda: False)
    still_has_barriers, elsewhere = results()
    assert (has_barriers, still_has_barriers) == (True, False)
    for ours, plain in zip(on_cpu, elsewhere, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4, rtol=1e-3)
