"""What sets MADDPG apart, with a test for each fault that copied implementations of it carry."""

import dataclasses
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled import Bandit, Course
from support.entities import NEAREST, POINTING
from support.updates import assert_options_matter, updates

import covey
from covey.core import Action, Team
from covey.core.arrays import index
from covey.parts.rl.distributions import ActionNoise, action_features

slow = pytest.mark.slow
OF_A_LONG_RUN = ("update_every", "actor_every", "batch_steps", "hidden", "layer_norm", "optimiser", "centre_rewards")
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

    @jax.jit
    def sample(state):
        batch = algorithm._normalised(state, state.replay.sample(jax.random.key(0), 64, 1))
        return algorithm._with_transitions(batch).replace(key=jax.random.key(1))

    batch, noise = sample(state), index(ActionNoise.draw(TEAM, jax.random.key(1), (2, 1, 64)), 0)
    return SimpleNamespace(algorithm=algorithm, state=state, weights=shaken(state.weights, 0), batch=batch, noise=noise)


def test_targets_follow_the_paper(learner):
    """Each actor on its own next observation, the lower of the critics, and no value after a death."""
    (actor, critic), following, noise = learner.weights, learner.batch.next, learner.noise

    @jax.jit
    def next_values():
        output = actor(following)
        smoothed = jnp.tanh(output.pre_tanh) + 0.2 * noise.normal.clip(-2.5, 2.5)
        choices = jnp.where(following.steps.mask, output.logits + noise.gumbel, -jnp.inf).argmax(-1)
        actions = action_features(TEAM, Action(choices, smoothed * TEAM.real_dims[None, None]))
        return critic(following, actions, actions)

    first, second = next_values()
    valid, rewards, continues = learner.batch.transitions
    assert 0.05 < (first < second)[valid & continues].mean() < 0.95
    assert (valid & ~continues).any()
    assert (valid & continues & following.steps.last[..., None]).any()  # a time limit
    expected = rewards + 0.9 * continues * np.minimum(first, second)
    actual = jax.jit(learner.algorithm.critic_targets)(learner.weights, learner.batch)
    np.testing.assert_allclose(actual[valid], expected[valid], atol=1e-4)


def test_an_actors_gradient_comes_from_the_critic_and_only_for_its_own_episodes(learner):
    gradient = jax.jit(jax.grad(learner.algorithm.actor_loss, has_aux=True))

    def sizes(critic, member):
        batch = learner.batch.replace(extras=jnp.full((2, 64), member))
        found = gradient(learner.weights._replace(critic=critic), None, batch)[0].actor
        return [[size(role) > 0 for role in network.body.roles] for network in found.members]

    assert sizes(learner.weights.critic, 0) == [[True, True], [False, False]]
    assert sizes(learner.weights.critic, 1) == [[False, False], [True, True]]
    assert not np.any(sizes(jax.tree.map(np.zeros_like, learner.weights.critic), 0))


def test_the_logit_penalty_is_added(learner):
    free, penalised = (
        jax.jit(learner.algorithm.replace(logit_penalty=weight).actor_loss)(learner.weights, None, learner.batch)[0]
        for weight in (0, 1)
    )
    assert penalised > free + 0.1


def test_a_member_plays_a_whole_episode(learner):
    rows = learner.state.replay.rows
    changed = np.diff(rows.extras, axis=0) != 0
    assert changed.any()
    assert not (changed & ~rows.steps.first[1:]).any()


@slow
def test_only_target_networks_make_targets_and_they_move_once_an_update(learner):
    algorithm = learner.algorithm.replace(update_every=40, rollout_steps=48, tau=0.25, actor_every=1, ensemble=1)

    def prepare(state):
        return state.replace(weights=shaken(state.weights, 1), target=shaken(state.target, 2))

    start = jax.jit(lambda: algorithm.init(TEAM, algorithm.rollout_shape, jax.random.key(0)))()
    start = prepare(jax.device_get(start))
    state, metrics = updates(algorithm, ENV, count=1, start=start)
    assert metrics["updates_per_step"][0] * 40 > 0.8
    expected = jax.tree.map(lambda old, new: 0.75 * old + 0.25 * new, start.target, state.weights)
    for ours, theirs in zip(jax.tree.leaves(state.target), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    # In the warm-up all play is random, so another actor changes nothing but what reads it.
    other = start.replace(weights=start.weights._replace(actor=shaken(start.weights.actor, 3)))
    assert updates(algorithm, ENV, count=1, start=other)[1]["critic_loss"] == metrics["critic_loss"]
    other = start.replace(target=start.target._replace(actor=shaken(start.target.actor, 3)))
    assert updates(algorithm, ENV, count=1, start=other)[1]["critic_loss"] != metrics["critic_loss"]


def test_a_discrete_action_is_one_hot_and_legal_with_the_gradient_of_a_softmax(learner):
    output, gumbel = index((learner.weights.actor(learner.batch.current), learner.noise.gumbel), (0, 0))
    steps = index(learner.batch.steps, (0, 0))

    def heads(logits):
        features = dataclasses.replace(output, logits=logits).differentiable_features(gumbel, 0.5)
        return features[:, :-1].reshape(5, 2, 4)

    def soft(logits):
        return jax.nn.softmax(jnp.where(steps.mask, (logits + gumbel) / 0.5, -jnp.inf))

    np.testing.assert_array_equal(heads(output.logits), jax.nn.one_hot(soft(output.logits).argmax(-1), 4))
    np.testing.assert_allclose(*(jax.jit(jax.jacobian(f))(output.logits) for f in (heads, soft)), atol=1e-6)


@slow
def test_the_soft_sample_learns_a_choice_that_the_straight_through_estimator_misses():
    def score(**options):
        options |= {name: getattr(covey.MADDPG, name) for name in OF_A_LONG_RUN}
        run = covey.train("maddpg", NEAREST, steps=100_000, algo_options=options, quiet=True, **POINTING)
        return run.evaluation.mean_return

    assert score() > 0.8
    assert score(straight_through=True) < 0.65  # chance is about 0.3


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
        "straight_through": True,
    }
    changes |= {"logit_penalty": 1.0, "temperature": 0.2, "noise": 0.0, "epsilon": 1.0, "exploration_end": 0.0}
    changes |= {"exploration_over": 0.01, "target_every": 5, "normalise_rewards": False, "share_weights": False}
    assert_options_matter(covey.MADDPG(**SMALL, warmup_steps=1, replay_steps=256), ENV, changes)
