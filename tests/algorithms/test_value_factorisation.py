"""What sets IQL, VDN, QMIX and Weighted QMIX apart."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled import Course, Sacrifice
from support.hosted import Scripted
from support.values import first_batch, joint_table as table, train_with_state as train

import covey
from covey.config.plan import make_plan
from covey.config.settings.layers import SettingsLayer
from covey.core import Observation, ObservationSpec, RolloutShape, Team
from covey.envs.tasks.games import Matrix, TwoStep
from covey.parts import MonotonicMixer
from covey.parts.rl.replay import Replay

slow = pytest.mark.slow
SMALL = {"hidden": (32,), "num_envs": 8, "rollout_steps": 64, "batch_steps": 64, "update_every": 8, "target_every": 20}


def two_step_tables(name):
    run, state = train(name, "two-step")
    return run.evaluation.mean_return, [table(run, state, TwoStep()._timestep(jnp.int32(game))) for game in range(3)]


@pytest.mark.optimised
def test_qmix_is_exact_on_the_two_step_game():
    score, (first, safe, risky) = two_step_tables("qmix")
    assert score == 8
    np.testing.assert_allclose(first, [[6.93, 6.93], [7.92, 7.92]], atol=0.1)
    np.testing.assert_allclose(safe, [[7, 7], [7, 7]], atol=0.1)
    np.testing.assert_allclose(risky, [[0, 1], [1, 8]], atol=0.1)


@pytest.mark.optimised
def test_vdn_makes_its_least_squares_fit_and_so_plays_safe():
    score, (first, _, risky) = two_step_tables("vdn")
    assert score == 7
    np.testing.assert_allclose(first, [[6.93, 6.93], [6.435, 6.435]], atol=0.2)
    np.testing.assert_allclose(risky, [[-1.5, 2.5], [2.5, 6.5]], atol=0.2)


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["cw-qmix", pytest.param("ow-qmix", marks=slow)])
def test_weighting_finds_the_optimum_and_q_star_learns_the_whole_table(name):
    run, state = train(name, "matrix")
    assert run.evaluation.mean_return == 8
    # Regressed at the greedy action in place of the one taken, Q* would be the table's mean everywhere.
    np.testing.assert_allclose(table(run, state, Matrix().reset(None)[1], q_star=True), Matrix().payoff, atol=0.3)
    assert 0.3 < run.metrics[-1]["down_weighted"] < 0.95


@pytest.mark.optimised
@pytest.mark.parametrize("algorithm", [covey.OWQMIX(alpha=1), pytest.param("vdn", marks=slow)], ids=["alpha 1", "vdn"])
def test_without_weighting_the_optimum_is_missed(algorithm):
    assert train(algorithm, "matrix")[0].evaluation.mean_return < 8


@pytest.mark.parametrize(("algorithm", "expected"), [(covey.VDN, 1.5), pytest.param(covey.IQL, 0, marks=slow)])
def test_a_team_value_outlives_an_agents_sacrifice(algorithm, expected):
    assert train(algorithm(**SMALL), Sacrifice, steps=10_000, eval_episodes=2)[0].evaluation.mean_return == expected


def test_the_mixer_is_monotonic_so_greedy_choices_maximise_it():
    @jax.jit
    def check(key):
        keys = jax.random.split(key, 3)
        mixer = MonotonicMixer(3, ObservationSpec(5), keys[0], 8, 16)
        state, utilities = 3 * jax.random.normal(keys[1], (5,)), 5 * jax.random.normal(keys[2], (3, 4))
        joint = utilities[jnp.arange(3)[None], jnp.array(list(itertools.product(range(4), repeat=3)))]
        value = jax.vmap(jax.value_and_grad(lambda q: mixer(q, Observation(state))))
        totals, slopes = value(joint)
        return slopes.min(), totals.max() - value(utilities.max(1)[None])[0][0], jnp.ptp(totals)

    slopes, regrets, ranges = jax.vmap(check)(jax.random.split(jax.random.key(0), 200))
    assert slopes.min() >= 0
    assert regrets.max() < 1e-4 < ranges.min()


def test_cw_counts_an_absent_agent_as_matching():
    algorithm, env = covey.CWQMIX(hidden=(4,)), Course()
    algorithm = algorithm.replace(replay_steps=64, num_envs=1, rollout_steps=1)

    @jax.jit
    def matters(choices):
        state = algorithm.init(Team.of(env.spec), RolloutShape(1, 1), jax.random.key(0))
        step = env.show(jnp.int32(2), jnp.int32(1), 0.0)._replace(mask=None)  # only the first and last are alive
        batch = first_batch(algorithm, state, step, choices)
        scores = jnp.broadcast_to(jax.nn.one_hot(2, 4), (1, 1, 5, 1, 4))
        return algorithm.weighting(state.target, batch, scores, None, jnp.full((1, 1), -1e9)) == 1

    assert matters(jnp.array([[2], [0], [0], [0], [2]])).item()
    assert not matters(jnp.array([[2], [0], [0], [0], [1]])).item()


def test_replay_samples_unbroken_runs_of_the_newest_rows_uniformly():
    replay = Replay.empty(jnp.zeros(2), steps=24, shape=RolloutShape(4, 2))
    for rollout in range(5):
        times, envs = jnp.meshgrid(4 * rollout + jnp.arange(4), jnp.arange(2), indexing="ij")
        replay = replay.add(jnp.stack([times, envs], -1))
        times, envs = np.moveaxis(np.asarray(replay.sample(jax.random.key(rollout), 20_000, length=3)), -1, 0)
        assert (np.diff(times, axis=0) == 1).all()
        assert (envs == envs[0]).all()
        starts, counts = np.unique(times[0], return_counts=True)
        assert starts.tolist() == list(range(max(0, 4 * rollout - 8), 4 * rollout + 1))
        assert counts.max() / counts.min() < 1.15


@pytest.mark.parametrize("envs", [1, pytest.param(64, marks=slow)])
def test_updates_keep_their_ratio_to_steps_and_replay_is_never_copied(envs, capfd):
    algorithm = covey.VDN(
        **SMALL | {"num_envs": envs, "update_every": 100, "warmup_steps": 1000, "replay_steps": 400_000}
    )
    run = covey.train(algorithm, Course, steps=6000, report_every=6000, eval_episodes=1)
    assert run.metrics[-1]["updates_per_step"] * run.steps == pytest.approx((run.steps - 1000) // 100)
    assert "Replay holds 400,000 steps in 53." in capfd.readouterr().err
    assert working_memory(run._plan) < 5e6


def working_memory(plan):
    from covey.api.session.starting import make_runner

    return make_runner(plan, None).compile()


def plan(env="spread", run=None, options=None, **algo):
    return make_plan("qmix", env, SettingsLayer(), SettingsLayer(run or {}, algo, options or {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"continuous_actions": True}}, "needs discrete actions.*Use maddpg"),
        ({"replay_steps": "50B"}, r"takes [\d,.]+ GB.*Lower --algo.replay-steps to \d"),
        ({"replay_steps": 100, "batch_steps": 1000}, "cannot hold a batch"),
        ({"warmup_steps": 5000, "run": {"steps": 4000}}, "outlasts the run"),
        ({"recurrent": True, "sequence_length": 1}, "Raise --algo.sequence-length"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message):
    with pytest.raises(covey.InputError, match=message):
        plan(**arguments)


def test_the_default_replay_shrinks_to_the_budget_and_to_memory(monkeypatch):
    assert [plan(Course, {"steps": steps}).config()["algo"]["replay_steps"] for steps in ("1M", 5000)] == [
        200_000,
        5000,
    ]
    monkeypatch.setattr("covey.config.settings.resolver.free_memory", lambda: 10**7)
    assert 10_000 < plan(Course).config()["algo"]["replay_steps"] < 10**7 / 4 / 133


@pytest.mark.parametrize(
    ("pay", "unequal", "correlation"),
    [(lambda own: -own - 1, 1, -1), (lambda own: own, 0, 1)],
    ids=["opposed", "alike"],
)
def test_the_metrics_show_how_far_rewards_agree(pay, unequal, correlation):
    def change(env, outcome):
        outcome[1]["agent_1"] = pay(outcome[1]["agent_0"])

    last = covey.train(covey.VDN(**SMALL), lambda: Scripted(change), steps=400, teams=["all"], quiet=True).metrics[-1]
    assert (last["unequal_rewards"], last["reward_correlation"]) == pytest.approx((unequal, correlation), abs=0.01)


@slow
@pytest.mark.parametrize(("cut_traces", "expected"), [(True, 8), (False, 7)])
def test_exploration_leaks_into_td_lambda_unless_traces_are_cut(cut_traces, expected):
    assert (
        train(covey.QMIX(sequence_length=4, td_lambda=0.9, cut_traces=cut_traces), "two-step")[0].evaluation.mean_return
        == expected
    )


def test_a_constant_state_leaves_the_utilities_a_gradient():
    mixer = MonotonicMixer(2, ObservationSpec(3), jax.random.key(0), 8, 16)
    assert (jax.grad(lambda utilities: mixer(utilities, Observation(jnp.zeros(3))))(jnp.zeros(2)) > 0).all()


def test_a_variant_with_a_mixer_of_its_own_is_told_that_qmixs_settings_do_nothing(caplog):
    class Summing(covey.QMIX):
        name = "summing"

        def make_mixer(self, team, key):
            return covey.parts.SumMixer()

    covey.Trainer(covey.QMIX(mixer_width=8), "two-step", quiet=True)
    assert not caplog.text
    covey.Trainer(Summing(mixer_width=8), "two-step", quiet=True)
    assert "--algo.mixer-width does nothing in Summing" in caplog.text
