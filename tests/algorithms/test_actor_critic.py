"""What sets the actor-critic algorithms and their options apart."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled import Bandit, Course, Sacrifice
from support.updates import assert_options_matter, updates
from support.values import first_batch

import covey
from covey.algorithms.a2c import _own_and_others, _rotated_copies
from covey.core import ActionSpec, Env, EnvSpec, ObservationSpec, Role, RolloutShape, Team
from covey.envs.tasks.particles.tasks import Spread
from covey.parts.learners import actor_critic
from covey.parts.rl.minibatches import minibatch_indices

SMALL = {"hidden": (32,), "num_envs": 16, "rollout_steps": 128, "lr": 5e-3, "minibatches": 1}
PAIR = (Role("agent", ("agent_0", "agent_1"), ObservationSpec(2), ActionSpec((2,))),)


class Apart(Env):
    """The right action is the cue. In training, agent 0 only ever sees cue 0, and agent 1 cue 1."""

    spec = EnvSpec(PAIR)

    def reset(self, key):
        return (), self.timestep([jnp.eye(2)])

    def step(self, state, actions, key):
        return (), self.timestep([jnp.eye(2)], reward=actions.discrete[:, 0] == jnp.arange(2), terminal=True)


class Secret(Env):
    """Both are paid a coin's value, which only agent 1 sees."""

    spec = EnvSpec(PAIR)

    def reset(self, key):
        coin = jax.random.bernoulli(key)
        return coin, self.timestep([jnp.zeros((2, 2)).at[1, 0].set(coin)])

    def step(self, coin, actions, key):
        return coin, self.timestep([jnp.zeros((2, 2))], reward=coin, terminal=True)


def train(algorithm, env, steps=6000, **settings):
    return covey.train(algorithm, env, steps=steps, eval_episodes=8, quiet=True, **settings)


@pytest.mark.parametrize(("algorithm", "learns_both"), [(covey.SEAC, True), (covey.IAC, False)])
def test_seac_learns_from_another_agents_experience_and_iac_does_not(algorithm, learns_both):
    policy = covey.load(train(algorithm(**SMALL), Apart))
    cues = np.eye(2, dtype=np.float32)
    assert policy.act({"agent_0": cues[0], "agent_1": cues[1]}) == {"agent_0": 0, "agent_1": 1}
    assert (policy.act({"agent_0": cues[1], "agent_1": cues[0]}) == {"agent_0": 1, "agent_1": 0}) == learns_both


def test_seac_truncates_importance_weights_and_keeps_their_gradient():
    behaviour = jnp.log(jnp.array([0.1, 0.8]))

    def ratios(log_probs, largest_ratio):
        return jnp.exp(log_probs - covey.SEAC(largest_ratio=largest_ratio).truncating(log_probs, behaviour))

    own = jnp.log(jnp.array([0.4, 0.4]))
    assert ratios(own, 0) == pytest.approx([4, 0.5])
    assert ratios(own, 2) == pytest.approx([2, 0.5])
    assert jax.grad(lambda log_probs: ratios(log_probs, 1).sum())(own) == pytest.approx([1, 0.5])


def test_only_a_centralised_critic_sees_what_other_agents_see():
    def final_loss(algorithm):
        return train(algorithm, Secret).metrics[-1]["critic_loss"]

    assert final_loss(covey.MAPPO(**SMALL, critic="team")) < 0.01
    assert final_loss(covey.IPPO(**SMALL)) > 0.2


def test_with_a_shared_trunk_the_actor_learns_and_the_critic_sees_the_state():
    assert train(covey.IPPO(**SMALL, share_trunk=True), Apart, steps=3000).evaluation.mean_return == 1
    assert train(covey.MAPPO(**SMALL, share_trunk=True), Secret).metrics[-1]["critic_loss"] < 0.01


@pytest.mark.parametrize("share_trunk", [True, False])
def test_the_critics_loss_trains_the_actors_layers_only_if_they_are_shared(share_trunk):
    algorithm = covey.MAPPO(hidden=(4, 4), share_trunk=share_trunk, recurrent=True)
    team, step = Team.of(Course().spec), Course().reset(None)[1]

    @jax.jit
    def gradients():
        state = algorithm.init(team, RolloutShape(1, 1), jax.random.key(0))
        weights = jax.tree.map(lambda x: x + 0.1, state.weights)  # the critic's last layer starts at 0
        return jax.grad(lambda weights: weights.critic(first_batch(algorithm, state, step)).sum())(weights).actor

    walkers = gradients().network.roles[0]
    assert walkers.layers[0].bias.any() == walkers.cells[0].input_layer.weight.any() == share_trunk
    assert not walkers.head.weight.any()


@pytest.mark.parametrize(("share_rewards", "expected"), [(True, 1.5), (False, 0.0)])
def test_a_sacrifice_is_learned_only_for_the_teams_reward(share_rewards, expected):
    run = train(covey.MAPPO(**SMALL, share_rewards=share_rewards), Sacrifice, steps=20_000)
    assert run.evaluation.mean_return == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "task", "steps", "better_than"),
    [
        ("mappo", "speaker-listener", "1M", -10),
        ("ippo", "speaker-listener", "2M", -10),
        ("mappo", "reference", "2M", -12),
    ],
)
def test_ppo_learns_to_communicate(algo, task, steps, better_than):
    # Listeners that ignore what they hear score about -15 and -17.
    run = covey.train(algo, task, steps=steps, quiet=True)
    assert run.evaluation.mean_return > better_than


def test_a_window_of_old_rollouts_with_rmsprop_learns_tiny_rewards():
    algorithm = covey.IPPO(**SMALL, window=3, window_draws=2, optimiser="rmsprop", previous_action=True)
    assert train(algorithm, lambda: Bandit(scale=1e-6)).evaluation.mean_return == pytest.approx(1e-6)


def test_replayed_log_probabilities_equal_the_collected_ones():
    """Across rollouts, sequence boundaries, resets and deaths. With one step a rollout, the KL is that before it."""
    algorithm = covey.SEAC(
        hidden=(8, 8), num_envs=3, rollout_steps=21, recurrent=True, sequence_length=4, previous_action=True, lr=0.1
    )
    _, metrics = updates(algorithm, Course(continuous=True))
    assert np.abs(metrics["kl"]).max() < 1e-7
    assert len(set(metrics["entropy"].round(3))) == 4  # so the policy did move


CHANGES = {
    "clip": 0.0,
    "value_clip": 1e-3,
    "value_coef": 0.1,
    "entropy_coef": 1.0,
    "entropy_end": 1e5,
    "entropy_power": 1e3,
    "gae_lambda": 0.0,
    "gamma": 0.5,
    "normalise_values": False,
    "share_trunk": True,
    "magnet_coef": 1.0,
    "kl_coef": 10.0,
    "root_values": True,
    "normalise_advantages": False,
    "normalise_observations": False,
    "initial_std": 0.1,
    "max_grad_norm": 0.0,
    "momentum": 0.0,
    "optimiser": "rmsprop",
    "lr_end": 1e4,
    "activation": "tanh",
    "layer_norm": True,
    "agent_ids": False,
    "share_weights": False,
    "previous_action": False,
    "window": 2,
    "critic": "team",
}


@pytest.mark.slow
def test_every_option_changes_the_update():
    assert_options_matter(covey.MAPPO(**SMALL | {"lr": 0.03}), Course(continuous=True), CHANGES)


def test_the_window_always_includes_the_newest_and_only_rollouts_that_exist():
    algorithm = covey.IPPO(hidden=(4,), num_envs=2, rollout_steps=4, window=5, window_draws=2, epochs=20, minibatches=1)

    @jax.jit
    def picks():
        state = algorithm.init(Team.of(Bandit.spec), algorithm.rollout_shape, jax.random.key(0))
        newest = jax.tree.map(lambda array: array[0], state.window)
        return algorithm._minibatches(state.replace(window_filled=jnp.int32(2)), newest, jax.random.key(0))[2]

    rollouts = np.asarray(picks()) // 4
    assert (rollouts[:, :4] == 0).all()
    assert set(rollouts[:, 4:].ravel()) == {1, 2}


def test_minibatches_share_out_a_rollout():
    epochs = np.asarray(minibatch_indices(14, 50, 4, jax.random.key(0))).reshape(50, 12)
    assert all(len(set(epoch)) == 12 for epoch in epochs)
    assert set(epochs.ravel()) == set(range(14))
    assert len({tuple(epoch) for epoch in epochs}) > 40


def test_experience_is_shared_only_within_a_role():
    team = Team.of(Course().spec)
    assert _rotated_copies(team, 4, jnp.arange(5)[None, None])[0].tolist() == [
        [0, 1, 2, 3, 4],
        [1, 2, 3, 0, 4],
        [2, 3, 0, 1, 4],
        [3, 0, 1, 2, 4],
    ]
    own, borrowed = _own_and_others(team, 4, jnp.array([[[True, True, False, True, True]]]))
    assert own.sum((0, 1)).tolist() == [1, 1, 0, 1, 1]
    assert borrowed.sum((0, 1)).tolist() == [2, 2, 3, 2, 0]


def test_a_teams_centralised_critic_sees_its_opponents_too():
    run = train({"agent_0": covey.MAPPO(**SMALL), "agent_1": "random"}, Secret)
    assert run.metrics[-1]["critic_loss"] < 0.01


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("layer_norm", "is_guarded"),
    [(True, True), *(pytest.param(False, is_guarded, marks=pytest.mark.slow) for is_guarded in (True, False))],
)
def test_a_one_step_critic_stays_bounded_under_a_short_time_limit(layer_norm, is_guarded, monkeypatch):
    """From a factory, which has no preset. Random play is worth about −100."""
    if not is_guarded:
        monkeypatch.setattr(covey.IAC, "moments_bootstrap", True)
        monkeypatch.setattr(actor_critic, "clip_final_values", lambda values, *_: values)

    def stop(status):
        if status.steps >= 150_000 or abs(status.metrics["value"]) > 1000:
            status.stop()

    options = {"layer_norm": layer_norm, "gamma": 0.99}
    run = covey.train("iac", lambda: Spread(), steps=1_000_000, algo_options=options, callbacks=[stop], quiet=True)
    assert all(-200 < row["value"] < 0 for row in run.metrics) == is_guarded
