"""What sets MADDPG apart, with a test for each fault that copied implementations of it carry."""

import dataclasses
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled import Bandit, Course
from support.updates import assert_options_matter, updates

import covey
from covey.algorithms.ddpg.learner import Weights
from covey.algorithms.ddpg.networks import as_moves
from covey.core import Action, Team
from covey.core.arrays import index
from covey.nn.distributions import ActionNoise, action_features

slow = pytest.mark.slow
SMALL = {"hidden": (16, 16), "num_envs": 8, "rollout_steps": 64, "batch_steps": 64, "update_every": 8}
ENV = Course(continuous=True)
TEAM = Team.of(ENV.spec)


def shaken(tree, seed):
    generator = np.random.default_rng(seed)
    return jax.tree.map(lambda x: np.float32(x + 0.3 * generator.normal(size=x.shape)), tree)


def size(tree):
    return float(sum(np.square(leaf).sum() for leaf in jax.tree.leaves(tree)))


@pytest.fixture(scope="module")
def learner():
    """An ensemble of MATD3 after a few updates on `Course`, and a batch with deaths, joiners and time limits."""
    algorithm = covey.MATD3(**SMALL, ensemble=2, gamma=0.9, warmup_steps=1, replay_steps=256, logit_penalty=0)
    state, _ = updates(algorithm, ENV)
    batch = jax.jit(lambda state: algorithm.read(state, state.replay.sample(jax.random.key(0), 64, 1)))(state)
    noise = ActionNoise.draw(TEAM, jax.random.key(1), (64,))
    return SimpleNamespace(algorithm=algorithm, state=state, weights=shaken(state.weights, 0), batch=batch, noise=noise)


def test_targets_follow_the_paper(learner):
    """Each actor on its own next observation, the lower of the critics, and no value after a death."""
    (actor, critics), batch, noise = learner.weights, learner.batch, learner.noise

    @jax.jit
    def values_ahead():
        steps, seen, _ = batch.following
        intent = actor(steps, seen, batch.member)
        smoothed = jnp.tanh(intent.drive) + 0.2 * noise.normal.clip(-2.5, 2.5)
        choices = jnp.where(steps.mask, intent.logits + noise.gumbel, -jnp.inf).argmax(-1)
        moves = as_moves(action_features(TEAM, Action(choices, smoothed * TEAM.real_dims[None])), steps.acting)
        return [critic(batch.following, moves, moves) for critic in critics]

    first, second = values_ahead()
    valid, rewards, continues = batch.outcome
    assert 0.05 < (first < second)[valid & continues].mean() < 0.95
    assert (valid & ~continues).any()
    assert (valid & continues & batch.following.steps.last[:, None]).any()  # a time limit
    expected = rewards + 0.9 * continues * np.minimum(first, second)
    actual = jax.jit(learner.algorithm.targets)(learner.weights, batch, noise)
    np.testing.assert_allclose(actual[valid], expected[valid], atol=1e-4)


def test_an_actors_gradient_comes_from_the_critic_and_only_for_its_own_episodes(learner):
    (actor, critics), batch = learner.weights, learner.batch
    gradient = jax.jit(jax.grad(learner.algorithm.actor_loss))

    def sizes(critic, member):
        found = gradient(actor, critic, batch._replace(member=jnp.full(64, member)), learner.noise.gumbel)
        return [[size(role) > 0 for role in network.roles] for network in found.members]

    assert sizes(critics[0], 0) == [[True, True], [False, False]]
    assert sizes(critics[0], 1) == [[False, False], [True, True]]
    assert not np.any(sizes(jax.tree.map(np.zeros_like, critics[0]), 0))


def test_the_logit_penalty_is_added(learner):
    (actor, critics), rest = learner.weights, (learner.batch, learner.noise.gumbel)
    free, penalised = (
        jax.jit(learner.algorithm.replace(logit_penalty=weight).actor_loss)(actor, critics[0], *rest)
        for weight in (0, 1)
    )
    assert penalised > free + 0.1


def test_a_member_plays_a_whole_episode(learner):
    rows = learner.state.replay.rows
    changed = np.diff(rows.member, axis=0) != 0
    assert changed.any()
    assert not (changed & ~rows.steps.first[1:]).any()


@slow
def test_only_target_networks_make_targets_and_they_move_once_an_update(learner):
    algorithm = learner.algorithm.replace(update_every=40, rollout_steps=48, tau=0.25, actor_every=1, ensemble=1)

    def prepare(state):
        return state._replace(weights=Weights(*shaken(state.weights, 1)), target=shaken(state.target, 2))

    start = jax.jit(lambda: algorithm.init(TEAM, algorithm.rollout_shape, jax.random.key(0)))()
    start = prepare(jax.device_get(start))
    state, metrics = updates(algorithm, ENV, count=1, start=start)
    assert metrics["updates_per_step"][0] * 40 > 0.8
    expected = jax.tree.map(lambda old, new: 0.75 * old + 0.25 * new, start.target, state.weights)
    for ours, theirs in zip(jax.tree.leaves(state.target), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    # In the warm-up all play is random, so another actor changes nothing but what reads it.
    other = start._replace(weights=start.weights._replace(actor=shaken(start.weights.actor, 3)))
    assert updates(algorithm, ENV, count=1, start=other)[1]["critic_loss"] == metrics["critic_loss"]
    other = start._replace(target=start.target._replace(actor=shaken(start.target.actor, 3)))
    assert updates(algorithm, ENV, count=1, start=other)[1]["critic_loss"] != metrics["critic_loss"]


def test_a_discrete_action_is_one_hot_and_legal_with_the_gradient_of_a_softmax(learner):
    steps, seen, _ = index(learner.batch.now, 0)
    intent, gumbel = learner.weights.actor(steps, seen, jnp.int32(0)), learner.noise.gumbel[0]

    def heads(logits):
        return dataclasses.replace(intent, logits=logits).features(gumbel, 0.0, 0.5)[:, :-1].reshape(5, 2, 4)

    def soft(logits):
        return jax.nn.softmax(jnp.where(steps.mask, (logits + gumbel) / 0.5, -jnp.inf))

    np.testing.assert_array_equal(heads(intent.logits), jax.nn.one_hot(soft(intent.logits).argmax(-1), 4))
    np.testing.assert_allclose(*(jax.jit(jax.jacobian(f))(intent.logits) for f in (heads, soft)), atol=1e-6)


@pytest.mark.parametrize(
    ("players", "explained"),
    [
        ("maddpg", True),
        ("iddpg", False),
        pytest.param({"agent_0": "maddpg", "agent_1": "random"}, True, marks=slow),
        pytest.param({"agent_0": "iddpg", "agent_1": "random"}, False, marks=slow),
    ],
    ids=str,
)
def test_only_a_centralised_critic_explains_what_team_mates_and_opponents_do(players, explained):
    options = SMALL | {"epsilon": 1, "exploration_end": 1, "critic_lr": 1e-2}
    run = covey.train(players, "matrix", steps=8000, algo_options=options, env_options={"payoff": "1,-1;-1,1"})
    assert run.metrics[-1]["critic_loss"] == pytest.approx(0 if explained else 1, abs=0.1)


@slow
def test_maddpg_learns_to_signal_and_iddpg_does_not():
    central, local = (covey.train(name, "speaker-listener", steps=500_000) for name in ("maddpg", "iddpg"))
    assert central.evaluation.mean_return > -11 > local.evaluation.mean_return


@slow
def test_members_are_saved_and_can_be_chosen(capfd):
    run = covey.train(covey.IDDPG(**SMALL, ensemble=3, lr=1e-9), "push", steps=300, quiet=True)
    alone = [covey.evaluate(run, member=member, episodes=30).teams["agent"].values for member in range(3)]
    mixed = covey.evaluate(run, episodes=30).teams["agent"].values
    played = np.isclose(alone, mixed[None], atol=1e-4)
    assert played.any(0).all()  # every episode is one member's
    assert (played & (played.sum(0) == 1)[None]).any(1).all()  # and each member has some
    assert covey.evaluate(covey.load(run, member=2), episodes=30).teams["agent"].values == pytest.approx(alone[2])
    with pytest.raises(covey.InputError, match="members 0 to 2"):
        covey.load(run, member=3)
    with pytest.raises(covey.InputError, match="--algo.ensemble"):
        covey.evaluate("random", Bandit, member=0)


@slow
def test_every_option_changes_the_update():
    changes = {
        "root_values": True,
        "critic_lr": 0.1,
        "lr": 0.1,
        "twin_critics": True,
        "actor_every": 2,
        "target_noise": 1.0,
        "tau": 0.5,
    }
    changes |= {"logit_penalty": 1.0, "temperature": 0.2, "noise": 0.0, "epsilon": 1.0, "exploration_end": 0.0}
    changes |= {"exploration_over": 0.01, "target_every": 5, "normalise_rewards": False, "share_weights": False}
    assert_options_matter(covey.MADDPG(**SMALL, warmup_steps=1, replay_steps=256), ENV, changes)
