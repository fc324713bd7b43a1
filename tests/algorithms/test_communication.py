"""What sets RIAL and DIAL apart, and what may and may not pass between agents."""

import dataclasses
import functools
import itertools
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from support.algorithms import optimised
from support.compiled import Course
from support.hosted import Scripted, Toy
from support.runs import play
from support.updates import assert_options_matter, updates

import covey
from covey.algorithms.dial import Targets
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.core import Action, Links, Side, Team
from covey.core.arrays import index
from covey.core.env import blank_step
from covey.envs.probing.probe import random_play
from covey.envs.tasks.digits import ColourDigit
from covey.envs.tasks.switch import Switch
from covey.parts import Batch, greedy_actions
from covey.parts.agents.communication import CommunicationOutputs
from covey.parts.rl.returns import Transitions

slow = pytest.mark.slow
SMALL = {"hidden": (16, 16), "num_envs": 8, "rollout_steps": 64}
ORACLE, BEST_IN_SILENCE = 20 / 27, 130 / 243
exact_score = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "switch_exact.py"))["exact_score"]


@functools.cache
def network_for(algorithm, spec):
    return jax.jit(lambda: algorithm.init(Team.of(spec), algorithm.rollout_shape, jax.random.key(0)).weights)()


@jax.jit
@functools.partial(jax.grad, argnums=(0, 1))
def second_agents_gradients(network, seen, steps, actions, drawn):
    batch = Batch(network.layout.team, steps, actions, observations=seen)
    return network.unroll(index(network.initial_memory(), None), batch, drawn, None, None)[1].q[2, 0, 1].sum()


def influence(algorithm, edit=lambda steps: steps, **changes):
    """How the second agent's values on row 2 depend on the first's weights, and on each observation by [row, agent]."""
    spec = dataclasses.replace(ColourDigit().spec, **changes)
    network = network_for(algorithm.replace(share_weights=False, hidden=(8, 8)), spec)
    steps, everyone = blank_step(spec, (3, 1)), jnp.ones((3, 1, 2), bool)
    steps = edit(steps._replace(alive=everyone, acting=everyone, links=Links(can_send=everyone)))
    actions = Action(jnp.zeros((3, 1, 2, 1), int), jnp.zeros((3, 1, 2, 0)))
    drawn = jnp.ones((3, 1, 2, network.layout.channel.width))

    weights, (seen,) = second_agents_gradients(network, steps.observations, steps, actions, drawn)
    return any(leaf[0].any() for leaf in jax.tree.leaves(weights)), seen.vector.any(-1)[:, 0].astype(int).tolist()


@pytest.mark.parametrize("channel", ["narrow", pytest.param("wide", marks=slow)])
def test_in_dial_a_listeners_gradient_reaches_the_speaker_a_step_later_and_back_through_time(channel):
    assert influence(covey.DIAL(channel=channel, bits=2)) == (True, [[1, 1], [1, 1], [0, 1]])


@pytest.mark.parametrize("algorithm", [covey.RIAL(), covey.DIAL(cut_channel=True)], ids=["rial", "cut"])
def test_otherwise_it_goes_back_through_the_listeners_own_time_alone(algorithm):
    assert influence(algorithm) == (False, [[0, 1], [0, 1], [0, 1]])


def test_no_message_crosses_a_reset():
    assert influence(covey.DIAL(), lambda s: s._replace(first=s.first.at[2].set(True))) == (
        False,
        [[0, 0], [0, 0], [0, 1]],
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda s: s._replace(alive=s.alive.at[..., 0].set(False), acting=s.acting.at[..., 0].set(False)),
        lambda s: s._replace(links=Links(can_send=s.alive.at[..., 0].set(False))),
        lambda s: s._replace(links=Links(neighbours=jnp.tile(jnp.array([[1], [-1]]), (3, 1, 1, 1)))),
    ],
    ids=["dead", "may not send", "out of earshot"],
)
def test_some_are_not_heard(edit):
    assert influence(covey.DIAL(), edit) == (False, [[0, 1], [0, 1], [0, 1]])


def test_opposed_sides_do_not_hear_each_other():
    sides = (Side("a", ("agent_0",)), Side("b", ("agent_1",)))
    assert influence(covey.DIAL(), sides=sides) == (False, [[0, 1], [0, 1], [0, 1]])


@pytest.mark.slow
def test_in_a_turn_based_game_a_message_waits_for_the_listeners_turn():
    turns = jnp.array([[True, False], [False, False], [False, True]])[:, None]  # another team moves in between
    assert influence(covey.DIAL(), lambda s: s._replace(acting=turns), turn_based=True) == (
        True,
        [[1, 0], [0, 0], [0, 1]],
    )


@pytest.mark.parametrize(
    ("average", "action_targets", "message_targets"),
    [(False, [2, 3, 1], [6, 3]), (True, [4, 3, 1], [4, 3])],
    ids=["apart", "averaged"],
)
def test_rials_targets(average, action_targets, message_targets, monkeypatch):
    """One agent, who can send on the first two of four rows. With its own values at 0, a loss is a mean of y²."""
    algorithm = covey.RIAL(average_targets=average, gamma=1, td_lambda=0, hidden=(4,))

    def column(*values):
        return jnp.array(values)[:, None, None]

    network = network_for(algorithm, Switch().spec)
    team, everyone = Team.of(Switch().spec, agents=["agent_0"]), column(True, True, True)
    steps = team.view(blank_step(Switch().spec, (3, 1)))
    steps = steps._replace(alive=everyone, acting=everyone, links=Links(column(True, True, False)))
    transitions = Transitions(everyone, column(0.0, 0, 1), column(True, True, False))
    targets = Targets(transitions, column(2.0, 3, 7), column(6.0, 9, 9), column(True, False, False), None)
    action, messages = Action(jnp.zeros((3, 1, 1, 1), int), None), jnp.tile(jnp.array([1.0, 0]), (3, 1, 1, 1))
    batch = Batch(team, steps, action, extras=messages, targets=targets, reward_scale=1.0)
    outputs = CommunicationOutputs(
        None, jnp.zeros((3, 1, 1, 1, 2)), jnp.zeros((3, 1, 1, 2)), jnp.ones((3, 1, 1, 2), bool)
    )
    monkeypatch.setattr(covey.RIAL, "unroll", lambda *_: outputs)
    _, losses = jax.jit(algorithm.loss)(network, None, batch)
    assert losses["td_loss"] == pytest.approx(np.square(action_targets).sum() / 3)
    assert losses["message_loss"] == pytest.approx(np.square(message_targets).sum() / 3)


@pytest.mark.parametrize("kind", [covey.DIAL, pytest.param(covey.RIAL, marks=slow)])
def test_an_update_repeats_what_the_team_computed_as_it_played(kind):
    """Across rollouts, resets and deaths. Greedy play is the argmax of the repeated values only if they agree."""

    class Checked(kind):
        def extra_losses(self, weights, target, batch):
            repeated = greedy_actions(batch.team, self.unroll(weights, batch).q, batch.steps)
            return {"differing": 1.0 * (repeated != batch.actions.discrete).sum()}

    algorithm = Checked(hidden=(8, 8), num_envs=3, rollout_steps=15, lr=0.1, epsilon=0, epsilon_end=0, gru_layers=2)
    assert not updates(algorithm, Course(), count=8)[1]["differing"].any()


@pytest.fixture(scope="module")
def switch(tmp_path_factory):
    with optimised():
        return covey.train("dial", "switch", out=tmp_path_factory.mktemp("switch") / "run", quiet=True)


def test_dial_solves_the_switch_riddle_with_true_bits(switch):
    assert exact_score(covey.load(switch)) >= 0.98 * ORACLE


@slow
@pytest.mark.parametrize("name", ["dial", "rial"])
def test_with_the_channel_cut_the_best_silent_score_stands(name):
    run = covey.train(name, "switch", steps=100_000, algo_options={"cut_channel": True}, quiet=True)
    assert 0.4 < exact_score(covey.load(run)) <= BEST_IN_SILENCE + 1e-9


@slow
def test_rial_passes_the_best_silent_score():
    assert exact_score(covey.load(covey.train("rial", "switch", quiet=True))) > BEST_IN_SILENCE + 0.1


def test_messages_can_be_read_and_watched(switch):
    policy, env = covey.load(switch), covey.to_pettingzoo("switch", render_mode="rgb_array")
    observations, infos = env.reset(seed=0)
    assert policy.messages == {}
    policy.act(observations, infos)
    ((speaker, message),) = policy.messages.items()
    assert observations[speaker] == 1
    assert message.bits == (int(message.outputs[0] > 0),)
    with Image.open(covey.watch(switch, "replay.gif")) as replay:
        assert np.asarray(replay.convert("L"))[-30:].min() < 50 < env.render()[-30:].min()


def test_a_routed_policy_asks_for_the_infos(switch):
    with pytest.raises(covey.InputError, match=r"info\['can_send'\]: expected true or false, got no such entry"):
        covey.load(switch).act(covey.to_pettingzoo("switch").reset()[0])


def test_routing_is_read_from_a_python_environments_infos(switch):
    assert covey.evaluate(switch, lambda: covey.to_pettingzoo("switch"), episodes=200).mean_return > 0.62


class Swapped(Toy):
    """Each agent must name the cue that the other saw a step ago."""

    def observations(self):
        self.earlier, shown = getattr(self, "shown", None), super().observations()
        self.shown, self.cues = (
            self.cues,
            dict(zip(self.agents, reversed((self.earlier or self.cues).values()), strict=True)),
        )
        return shown


class SwappedForOnePay(Swapped):
    """RIAL's senders care only for their own return."""

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, np.mean(list(rewards.values()))), *rest


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm", [covey.DIAL(), covey.DIAL(channel="wide", bits=2), covey.RIAL()], ids=["dial", "wide", "rial"]
)
def test_any_environment_gets_a_channel_and_episodes_may_outlast_a_rollout(algorithm):
    def make():
        return (Swapped if algorithm.name == "dial" else SwappedForOnePay)(length=100)

    algorithm = algorithm.replace(**SMALL, gamma=0.5, lr=1e-2, epsilon=0.3)
    run = covey.train(
        algorithm, make, steps=25_000 if algorithm.name == "dial" else 150_000, eval_episodes=2, quiet=True
    )
    assert min(play(covey.load(run), make(), seed=0).values()) >= 99


def test_an_agent_left_out_of_a_call_is_silent(switch):
    policy, inside, legal = covey.load(switch), np.ones(1), {"action_mask": np.ones(2, bool)}
    policy.act({"agent_0": inside}, {"agent_0": {**legal, "can_send": True, "neighbours": []}})
    assert list(policy.messages) == ["agent_0"]
    policy.act({"agent_1": inside}, {"agent_1": {**legal, "can_send": True, "neighbours": ["agent_0"]}})
    assert list(policy.messages) == ["agent_1"]


def test_links_are_read_only_where_they_are_whole_and_wanted(caplog):
    class Linked(Scripted):
        def reset(self, seed=None, options=None):
            return super().reset(seed)[0], self.change(self, None)

    def links(infos):
        def change(env, outcome):
            given = {agent: infos(agent) for agent in env.agents}  # so none on the last step
            return given if outcome is None else (*outcome[:4], given)

        plan = make_plan("dial", lambda: Linked(change), SettingsLayer(), SettingsLayer())
        list(itertools.islice(random_play(plan.source.env, plan.source.env.start_game(Linked(change)), seed=0), 12))
        return list(plan.assignment.env.links.arrays(0))

    assert links(lambda agent: {"position": "left", "neighbors": 3}) == []
    assert links(lambda agent: {"position": np.array(2.0), "neighbors": {"agent_0"}}) == ["neighbours"]
    assert not caplog.text
    with pytest.raises(covey.InputError, match="Only some infos have 'can_send'"):
        links(lambda agent: {"can_send": False} if agent == "agent_0" else {})


@slow
def test_every_option_changes_the_update():
    changes = {
        "bits": 2,
        "sigma_hold": 0.5,
        "sigma": 0.0,
        "channel": "wide",
        "cut_channel": True,
        "td_lambda": 0.0,
        "gru_layers": 2,
    }
    changes |= {"dropout": 0.5, "normalise_messages": True, "previous_action": False, "target_every": 1}
    assert_options_matter(covey.DIAL(**SMALL, lr=0.03), Course(), changes)


def test_only_hard_bits_are_rounded():
    outputs = jnp.array([[-0.01, 0.01]])
    assert covey.DIAL(bits=2).make_channel().discretise(outputs).tolist() == [[0, 1]]
    np.testing.assert_allclose(
        covey.DIAL(bits=2, hard_bits=False).make_channel().discretise(outputs), [[0.45, 0.55]], 1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algo_options": {"num_envs": 256}}, "Raise --algo.rollout-steps"),
        ({"algo_options": {"bits": 11}}, "Lower --algo.bits"),
        ({"env_options": {"continuous_actions": True}}, "maddpg"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(covey.InputError, match=message):
        covey.train("rial", "spread", **options)
