"""Each kind of network, in each family: it learns what the MLP cannot, resumes exactly, and exports."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpe2 import simple_spread_v4, simple_tag_v4
from support.algorithms import CASES
from support.compiled import Probes
from support.entities import NEAREST, POINTING, Boxes, Nearest, Stacked
from support.exporting import compare, exported, shake
from support.runs import assert_same_run, covey_command, play, stop_at

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.core import ActionSpec, Env, EnvSpec, LinkSpec, ObservationSpec, Role

EXAMPLES = Path(__file__).parents[2] / "examples"
CASE = {case.name: case for case in CASES}
slow, ci = pytest.mark.slow, pytest.mark.ci


def train(name, env, steps, options, **settings):
    return covey.train(name, env, steps=steps, algo_options=CASE[name].small | options, quiet=True, **settings)


@slow
@pytest.mark.parametrize("name", ["mappo", "iql", "maddpg", "masac", "dial"])
@pytest.mark.parametrize("network", ["sets", "attention"])
def test_it_points_at_the_nearest_of_more_targets_than_it_has_seen(name, network):
    run = train(name, NEAREST, 40_000, {"network": network}, **POINTING)
    more = {"agents": 3, "fewest": 8, "most": 8}
    assert covey.evaluate(run, env_options=more, entities=["targets:8"], episodes=300).mean_return > 0.7  # chance: 1/8
    policy = covey.load(run)
    assert np.mean([list(play(policy, Nearest(**more), seed).values()) for seed in range(100)]) > 0.7
    with pytest.raises((covey.InputError, covey.RunError), match=r"at most 4 items.*--entities targets:16"):
        covey.evaluate(run, env_options=more)


@slow
def test_an_mlp_cannot_point_at_targets_that_it_was_never_shown():
    run = train("mappo", NEAREST, 40_000, {}, entities=["targets:8"], env_options={"most": 8, "fewest": 8})
    with pytest.raises(covey.InputError, match="Give the environment the options"):
        covey.evaluate(run, entities=["targets:9"], env_options={"most": 9})


class Relay(Env):
    """In a ring of four, each agent is paid for playing the bit that the next one sees, on the same step."""

    spec = EnvSpec(
        (Role("agent", tuple(f"agent_{i}" for i in range(4)), ObservationSpec(1), ActionSpec((2,))),),
        links=LinkSpec(neighbours=1),
    )

    def reset(self, key):
        bits = jax.random.bernoulli(key, shape=(4,))
        return bits, self.show(bits)

    def step(self, bits, actions, key):
        return bits, self.show(bits, reward=actions.discrete[:, 0] == jnp.roll(bits, -1), terminal=True)

    def show(self, bits, **outcome):
        return self.timestep([bits[:, None]], neighbours=(jnp.arange(4)[:, None] + 1) % 4, **outcome)


@slow
@pytest.mark.parametrize("name", ["ippo", "iql", "iddpg", "rial", "seac", "mfq"])
def test_only_a_graph_passes_a_bit_within_a_step(name, capfd):
    options = CASE[name].small | {"network": "graph"}
    assert covey.train(name, Relay, steps=20_000, algo_options=options).evaluation.mean_return > 0.99
    assert "needs communication when it acts" in capfd.readouterr().err
    if name == "ippo":
        assert train(name, Relay, 20_000, {}).evaluation.mean_return < 0.6


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param("iddpg", {"cell": "lstm"}, marks=slow),
        pytest.param("mappo", {"cell": "lstm"}, marks=slow),
        pytest.param("ow-qmix", {"cell": "lstm"}, marks=slow),
        pytest.param("dial", {"cell": "lstm"}, marks=slow),
    ],
    ids=str,
)
def test_an_lstm_recalls_a_cue(name, options):
    options = CASE[name].remembering(True) | options | {"gamma": 0.9, "previous_action": False}
    run = train(name, Probes, CASE[name].probe_steps, options, eval_episodes=256)
    assert run.evaluation.metrics["recalled"].mean == 1


NETWORKS = {
    "lstm": {"cell": "lstm"},
    "sets": {"network": "sets"},
    "attention": {"network": "attention"},
    "graph": {"network": "graph", "graph_radius": 1.0},
    "own": {"network": f"{EXAMPLES / 'network.py'}:MinimalGRU"},
}


@pytest.mark.parametrize(
    ("name", "network"),
    [
        pytest.param(name, network, marks=ci if (name, network) == ("mappo", "sets") else slow)
        for name in ("mappo", "cw-qmix", "maddpg", "dial", "mfq", "seac")
        for network in NETWORKS
    ],
)
def test_a_network_resumes_exactly_and_exports(name, network):
    options = CASE[name].remembering(network == "lstm") | NETWORKS[network] | {"hidden": (8, 8)}
    options |= {"sequence_length": 8} if name == "cw-qmix" else {}  # its preset has single transitions
    task = {"positions": True, "num_good": 2, "max_cycles": 10}
    settings = {"env_options": task, "eval_episodes": 2}
    whole = train(name, "tag", 600, options, **settings)
    halted = train(name, "tag", 600, options, callbacks=[stop_at(300)], **settings)
    assert_same_run(covey.resume(halted, quiet=True), whole)
    shake(whole)
    assert compare(covey.load(whole), exported(whole), covey.to_pettingzoo("tag", **task), episodes=6) > 1
    if network == "graph":
        with pytest.raises(covey.InputError, match="one agent cannot run alone"):
            covey.export(whole, "one.onnx", agent="agent_0")


@slow
@pytest.mark.parametrize("name", ["mappo", "qmix", "maddpg", "dial", "mfac"])
def test_a_policy_of_the_particle_tasks_plays_any_number_here_and_in_the_real_mpe2(name):
    options = {"network": "graph" if name == "qmix" else "attention", "hidden": (8, 8), "sample": False}
    run = train(name, "spread", 300, options | ({"agent_ids": False} if name == "mfac" else {}), eval_episodes=2)
    shake(run)
    here = covey.evaluate(run, env_options={"N": 5}, episodes=2)
    real = covey.evaluate(run, "mpe2.simple_spread_v4", env_options={"N": 5}, episodes=2)
    assert np.isfinite([here.mean_return, real.mean_return]).all()
    policy = covey.load(run)
    for count in (5, 2, 3):
        assert len(play(policy, simple_spread_v4.parallel_env(N=count), seed=0)) == count

    # The order of the landmarks means nothing, and where they are does.
    def actions(edit):
        played = []
        for seed in range(20):
            policy.reset()
            observations = simple_spread_v4.parallel_env(N=5).reset(seed=seed)[0]
            for vector in observations.values():
                vector[4:14] = edit(vector[4:14].reshape(5, 2)).ravel()
            played.append(policy.act(observations))
        return played

    assert (
        actions(lambda landmarks: landmarks) == actions(lambda landmarks: landmarks[::-1]) != actions(lambda x: 9 * x)
    )


@slow
def test_unlike_roles_play_with_other_numbers_of_each():
    run = train("mappo", "tag", 300, {"network": "attention"}, eval_episodes=2)
    more = {"num_good": 2, "num_adversaries": 4, "num_obstacles": 1}
    assert len(play(covey.load(run), simple_tag_v4.parallel_env(**more), seed=0)) == 6
    assert covey.evaluate(run, "mpe2.simple_tag_v4", env_options=more, episodes=2).episodes == 2


@pytest.mark.parametrize(
    ("env", "name"), [pytest.param(Boxes, "targets", marks=slow), pytest.param(Stacked, "observation:4", marks=slow)]
)
def test_boxes_and_stacked_sequences_are_entities_too_and_padding_is_never_aimed_at(env, name):
    settings = {"entities": [name], "entity_actions": name.partition(":")[0]}
    run = train("ippo", env, 15_000, {"network": "attention"}, workers=2, **settings)
    policy = covey.load(shutil.copytree(run, "moved"), sample=True)
    assert np.mean([list(play(policy, env(fewest=2, most=6), seed).values()) for seed in range(100)]) > 0.6
    for seed in range(20):
        policy.reset(seed)
        assert set(policy.act(env(fewest=1, most=1).reset(seed)[0]).values()) == {0}


def test_check_reads_entities(capfd):
    status, out, _ = covey_command(capfd, "check", NEAREST, "--entities", "targets:4")
    assert (status, "12 numbers, with 4 targets as entities" in out) == (0, True)


def plan(env, algo=None, name="mappo", **run):
    return make_plan(name, env, SettingsLayer(), SettingsLayer(run, algo or {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": NEAREST}, r"is a Sequence.*--entities targets:8"),
        ({"env": NEAREST, "entities": ["targets:0"]}, "length of targets must be at least 1"),
        ({"env": NEAREST, "entities": ["targets:2"]}, "at most 2 items"),
        ({"env": Boxes, "entities": ["target"]}, "Unknown observation entry in --entities 'target'"),
        ({"env": Boxes, "entities": ["clock"]}, "must be a 2-D Box"),
        ({"env": Boxes, "entities": ["targets:9"]}, "a Box of 4 rows"),
        ({"env": Boxes, "entity_actions": "targets"}, "--entities must name it too"),
        ({"env": NEAREST, "entities": ["targets:5"], "entity_actions": "targets"}, "with a choice for each"),
        ({"env": "spread", "entities": ["landmarks"]}, "declares its entities"),
        ({"env": "matrix", "algo": {"network": "attention"}}, "declares none.*--entities"),
        ({"env": "spread", "algo": {"network": "atention"}}, "Did you mean 'attention'"),
        ({"env": "spread", "algo": {"network": "graph", "graph_radius": 1}}, "--env.positions"),
        ({"env": "spread", "algo": {"cell": "lstm"}}, "Add --algo.recurrent"),
        ({"env": "spread", "algo": {"attention_heads": 5}}, "must be a multiple"),
        ({"env": "spread", "algo": {"critic": "team", "critic_network": "graph"}}, "--algo.critic agent"),
        ({"env": "spread", "name": "qmix", "algo": {"critic_network": "graph"}}, "Unknown QMIX setting"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message):
    with pytest.raises((covey.InputError, covey.RunError), match=message):
        plan(**arguments)


def test_a_setting_that_does_nothing_here_is_pointed_out(caplog):
    plan("spread", {"graph_layers": 2, "initial_std": 0.6})
    assert not caplog.text
    plan("spread", {"graph_layers": 3, "initial_std": 0.1, "sequence_length": 4})
    assert len(caplog.messages) == 3
    assert "--algo.graph-layers does nothing without --algo.network graph." in caplog.messages


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"env": "spread"}, "sets"),
        ({"env": "tag"}, "sets"),
        ({"env": NEAREST, **POINTING}, "sets"),
        ({"env": NEAREST, "entities": ["targets:4"]}, "mlp"),  # its choices may pick a row, and nobody has said so
        ({"env": "reference"}, "mlp"),  # it has one entity of each kind
        ({"env": "spread", "algo": {"recurrent": True}}, "mlp"),
        ({"env": "spread", "encoder": f"{EXAMPLES / 'network.py'}:FourierFeatures"}, "mlp"),
    ],
)
def test_ppo_reads_entities_as_sets_unless_that_could_lose_something(arguments, expected):
    algorithm = plan(**arguments).assignment.members[0].algorithm
    assert (algorithm.network, algorithm.share_trunk) == (expected, expected == "sets")


def test_a_variant_with_networks_of_its_own_keeps_them_apart():
    class Own(covey.MAPPO):
        name = "own"

        def networks(self, team, key):
            return covey.MAPPO().networks(team, key)

    assert not covey.Trainer(Own, "spread", quiet=True).settings["algo.share_trunk"].value


def test_choices_that_may_be_aimed_at_entities_are_pointed_out():
    team, algorithm = plan(Boxes, {"network": "attention"}, entities=["targets"]).assignment.members[0]
    assert "--entity-actions targets" in algorithm.notes(team, algorithm.rollout_shape)[0]


@ci
def test_a_graph_in_the_critic_alone_leaves_the_policy_decentralised():
    run = train("ippo", Relay, 300, {"critic_network": "graph"}, eval_episodes=2)
    assert len(covey.load(run).act({f"agent_{i}": np.ones(1) for i in range(4)})) == 4
