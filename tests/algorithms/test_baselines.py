"""Each of the further baselines solves a task that it cannot without its defining feature."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.small_tasks import Aiming, Asking, Meeting, Relay, Votes
from support.updates import updates
from support.values import first_batch, train_with_state

import covey

ci, slow = pytest.mark.ci, pytest.mark.slow
ONE_LARGE_UPDATE = {
    "sample": False,
    "hidden": (8,),
    "num_envs": 256,
    "rollout_steps": 512,
    "epochs": 60,
    "minibatches": 1,
    "clip": 0,
}


def score(algorithm, env, steps, **settings):
    run = covey.train(algorithm, env, steps=steps, eval_every=steps, eval_episodes=256, quiet=True, **settings)
    return run.evaluation.mean_return


@ci
def test_happos_second_agent_responds_to_the_first_ones_new_policy():
    """Against uniform play, action 0 is best. If both agents switch to it they earn 0, and if only one does, 2."""
    options, game = ONE_LARGE_UPDATE | {"lr": 0.02}, {"env_options": {"payoff": [[0, 2], [2, -1]]}}
    assert score(covey.HAPPO(**options), "matrix", 256, **game) == 2
    assert score(covey.MAPPO(**options, share_weights=False), "matrix", 256, **game) == 0


@ci
def test_happos_first_agent_takes_the_steps_of_mappo_with_separate_networks():
    options = {"hidden": (8,), "num_envs": 4, "rollout_steps": 32, "minibatches": 1, "max_grad_norm": 0, "lr": 0.01}
    options |= {"share_rewards": True, "entropy_coef": 0}
    happo, mappo = (
        updates(algorithm, Aiming(), count=1)[0].weights.actor.network.roles[0].head.weight
        for algorithm in (covey.HAPPO(**options), covey.MAPPO(**options, share_weights=False))
    )
    first, second = sorted(np.abs(happo - mappo).max((1, 2)))
    assert first < 0.1 * second


@ci
def test_mat_passes_on_a_bit_that_no_decentralised_policy_could():
    assert score(covey.MAT(), Relay, 20_000) == 1


@slow
def test_mappo_cannot():
    assert score(covey.MAPPO(), Relay, 20_000) < 0.6


@ci
def test_comas_advantage_is_an_agents_own_part_of_the_reward():
    """With a state's value for a baseline, it would also hold the three other votes."""
    frozen_actor = covey.COMA(lr=1e-9, value_coef=5e6, hidden=(32,), previous_action=False)
    run, state = train_with_state(frozen_actor, Votes, steps=20_000, eval_every=20_000)
    algorithm, step = run._plan.assignment.members[0].algorithm, Votes().reset(None)[1]

    def gain_from_voting(choices):
        (q,) = state.weights.critic(first_batch(algorithm, state, step, choices[:, None]))
        return (q.by_choice[0, 0, :, 0, 1] - q.by_choice[0, 0, :, 0, 0]), q.of(choices[None, None, :, None])[0, 0]

    joint = jnp.array(list(np.ndindex(2, 2, 2, 2)))
    (moments,), (gains, values) = state.statistics.returns.roles, jax.jit(jax.vmap(gain_from_voting))(joint)
    np.testing.assert_allclose(gains * moments.scale[0], 1, atol=0.15)
    np.testing.assert_allclose(values[:, 0] * moments.scale[0] + moments.mean[0], joint.sum(1), atol=0.15)


@ci
def test_sacs_temperature_keeps_the_entropy_at_a_share_of_what_the_legal_choices_allow():
    options = {"hidden": (16,), "target_entropy_share": 0.7, "update_every": 8, "batch_steps": 64, "lr": 3e-3}
    run = covey.train(covey.MASAC(**options), Votes, steps=12_000, eval_every=12_000, quiet=True)
    assert run.evaluation.mean_return == 4
    assert run.metrics[-1]["entropy"] == pytest.approx(0.7 * math.log(2), abs=0.04)


@slow
def test_with_a_small_fixed_temperature_it_is_not_kept():
    options = {"hidden": (16,), "target_entropy_share": 0.7, "update_every": 8, "batch_steps": 64, "lr": 3e-3}
    algorithm = covey.MASAC(**options, alpha_lr=0, initial_alpha=0.01)
    assert covey.train(algorithm, Votes, steps=12_000, quiet=True).metrics[-1]["entropy"] < 0.05


@pytest.mark.parametrize(("kind", "is_centralised"), [(covey.MASAC, True), (covey.ISAC, False)])
def test_only_masacs_critic_reads_the_team_mates_actions(kind, is_centralised):
    algorithm = kind(hidden=(8,), replay_steps=8)

    @jax.jit
    def first_agents_values(choices):
        state = algorithm.init(covey.core.Team.of(Votes.spec), covey.core.RolloutShape(1, 1), jax.random.key(0))
        batch = first_batch(algorithm, state, Votes().reset(None)[1], choices[:, None])
        return state.weights.critic(batch)[0].of(jnp.zeros((1, 1, 4, 1), int))[0, 0, 0]

    nobody, itself, another = map(first_agents_values, np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0]]))
    assert abs(itself - nobody) < 1e-6
    assert (abs(another - nobody) > 1e-4) == is_centralised


@pytest.mark.parametrize(
    ("name", "expected"), [pytest.param("qplex", [8], marks=ci), pytest.param("vdn", [0, 6], marks=slow)]
)
def test_qplex_finds_an_optimum_that_a_sum_cannot_represent(name, expected):
    assert score(name, "matrix", 20_000, env_options={"payoff": [[8, -12, -12], [-12, 6, 0], [-12, 0, 6]]}) in expected


@pytest.mark.parametrize(
    "name", [pytest.param("tarmac", marks=ci), *(pytest.param(n, marks=slow) for n in ("commnet", "ic3net"))]
)
def test_agents_learn_to_tell_their_neighbours(name):
    assert score(name, Asking(links=True), 20_000, algo_options={"hidden": (32,)}) > 0.95


@slow
@pytest.mark.parametrize("name", ["commnet", "ic3net", "tarmac"])
def test_in_silence_they_can_only_guess(name):
    assert score(name, Asking(links=True), 20_000, algo_options={"hidden": (32,), "cut_channel": True}) < 0.6


@slow
@pytest.mark.parametrize("name", ["happo", "mat", "coma", "isac", "masac", "facmac", "qplex", "pqn", "tarmac"])
def test_the_defaults_solve_a_task_with_a_sparse_reward(name):
    assert score(name, Meeting, 100_000) > 0.9


@slow
@pytest.mark.parametrize("name", ["happo", "mat", "isac", "masac", "facmac", "commnet"])
def test_the_defaults_solve_a_task_with_continuous_actions(name):
    assert score(name, Aiming, 100_000) > -0.2


@pytest.mark.parametrize(
    ("name", "env", "options", "message"),
    [
        ("happo", "spread", {"network": "graph"}, "separate network for each agent"),
        ("coma", Aiming, {}, "needs discrete actions"),
        ("pqn", Aiming, {}, "needs discrete actions"),
        ("commnet", "spread", {"network": "graph", "cut_channel": True}, "Leave one out"),
        ("qmix", "spread", {"mixer": "sum"}, "mixer"),
    ],
)
def test_what_cannot_work_is_refused(name, env, options, message):
    with pytest.raises(covey.InputError, match=message):
        covey.train(name, env, algo_options=options, quiet=True)
