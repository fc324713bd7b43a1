import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.compiled import Bandit, Course
from support.exporting import compare, exported
from support.updates import updates
from support.values import first_values, train_with_state

import covey
from covey.core import Action, ActionSpec, Env, EnvSpec, LinkSpec, ObservationSpec, Role, Team
from covey.core.steps import Links, Progress
from covey.envs.tasks.crowds import GaussianSqueeze, Ising
from covey.parts import Neighbourhood

ci, slow = pytest.mark.ci, pytest.mark.slow
CROWD = {"hidden": (16,), "num_envs": 8, "rollout_steps": 64, "lr": 0.01, "gamma": 0.0, "agent_ids": False}
TINY = {"hidden": (8,), "num_envs": 3, "rollout_steps": 24}
TINY_REPLAY = TINY | {"replay_steps": 96, "warmup_steps": 1, "batch_steps": 16, "update_every": 8}


def crowd(count, **links):
    role = Role("agent", tuple(f"agent_{i}" for i in range(count)), ObservationSpec(3), ActionSpec((3,)))
    return EnvSpec((role,), links=LinkSpec(**links))


def means(spec, actions, acting, radius=0.0, **links):
    neighbourhood = Neighbourhood(Team.of(spec), Links(**jax.tree.map(jnp.array, links)), radius)
    return np.asarray(jax.jit(lambda: neighbourhood.mean(jnp.eye(3)[np.array(actions)], jnp.array(acting)))())


def test_the_mean_leaves_out_oneself_and_the_absent():
    found = means(crowd(4), [0, 0, 1, 2], [True, True, True, False])
    np.testing.assert_allclose(found[:3], [[0.5, 0.5, 0], [0.5, 0.5, 0], [1, 0, 0]])
    neighbours = np.array([[0, 2], [3, -1], [0, 1], [-1, -1]])
    found = means(crowd(4, neighbours=2), [0, 2, 1, 2], [True, True, True, False], neighbours=neighbours)
    np.testing.assert_allclose(found[:3], [[0, 1, 0], [0, 0, 0], [0.5, 0, 0.5]])


@pytest.mark.parametrize("grid", [0, 30], ids=["all pairs", "on a grid"])
def test_a_radius_agrees_with_a_plain_loop(grid):
    random = np.random.default_rng(0)
    cells = np.stack(np.divmod(random.permutation(900)[:150], 30), 1).astype(np.float32)
    actions, acting = random.integers(3, size=150), random.random(150) < 0.8
    found = means(crowd(150, positions=2, grid=grid), actions, acting, 2.5, positions=cells)
    for i in np.flatnonzero(acting):
        near = [actions[j] for j in np.flatnonzero(acting) if j != i and np.hypot(*(cells[i] - cells[j])) <= 2.5]
        np.testing.assert_allclose(found[i], np.bincount(near, minlength=3) / max(len(near), 1), atol=1e-6)


class Rumour(Env):
    """Three agents are made to play a cue. The fourth sees nothing, and is then paid for playing it too."""

    spec = dataclasses.replace(crowd(4), masked=True)

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 3)
        mask = jnp.tile(jax.nn.one_hot(cue, 3, dtype=bool), (4, 1)).at[3].set(jnp.array([True, False, False]))
        return (cue, 0), self.timestep([jnp.zeros((4, 3))], mask=mask)

    def step(self, state, actions, key):
        cue, time = state
        reward = (time == 1) * (actions.discrete[3, 0] == cue) * jnp.array([0, 0, 0, 4.0])
        step = self.timestep([jnp.ones((4, 3))], reward=reward, mask=jnp.ones((4, 3), bool), terminal=time == 1)
        return (cue, time + 1), step


@pytest.mark.parametrize(
    ("name", "solves"),
    [("mfq", True), ("mfac", True), pytest.param("iql", False, marks=slow), pytest.param("snac", False, marks=slow)],
)
def test_only_the_mean_action_carries_the_rumour(name, solves):
    options = CROWD | {"previous_action": False, "agent_ids": True}
    options |= {"update_every": 8, "batch_steps": 32} if "q" in name else {}
    score = covey.train(name, Rumour, steps=12_000, algo_options=options, quiet=True).evaluation.mean_return
    assert score == 1 if solves else score < 0.5


class Whisper(Env):
    """One step. Three agents are made to play a cue, and the fourth, who sees nothing, is paid for playing it too."""

    spec = Rumour.spec

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 3)
        mask = jnp.tile(jax.nn.one_hot(cue, 3, dtype=bool), (4, 1)).at[3].set(True)
        return cue, self.timestep([jnp.zeros((4, 3))], mask=mask)

    def step(self, cue, actions, key):
        reward = (actions.discrete[3, 0] == cue) * jnp.array([0, 0, 0, 4.0])
        return cue, self.timestep([jnp.zeros((4, 3))], reward=reward, mask=jnp.ones((4, 3), bool), terminal=True)


@pytest.mark.parametrize(
    ("iterations", "solves"), [pytest.param(1, True, marks=ci), pytest.param(0, False, marks=slow)]
)
def test_only_iterations_find_the_mean_action_of_the_same_step(iterations, solves):
    options = CROWD | {"agent_ids": True, "update_every": 8, "batch_steps": 32}
    algorithm = covey.MFQ(**options, mean_action="same", iterations=iterations)
    run = covey.train(algorithm, Whisper, steps=6000, eval_episodes=64, quiet=True)
    assert run.evaluation.mean_return == 1 if solves else run.evaluation.mean_return < 0.5
    if solves:
        assert compare(covey.load(run), exported(run), covey.to_pettingzoo(Whisper()), episodes=12) == 3
        with pytest.raises(covey.InputError, match="one agent cannot run alone"):
            covey.export(run, "one.onnx", agent="agent_3")


QUICK_REPLAY = {"update_every": 4, "batch_steps": 16, "warmup_steps": 32, "temperature": (10.0,)}


@pytest.mark.parametrize(
    ("algorithm", "exact"),
    [
        (covey.MFQ(**CROWD, **QUICK_REPLAY, mean_action="same"), True),
        pytest.param(covey.MFAC(**CROWD, action_critic=True, entropy_coef=10.0, entropy_end=1.0), True, marks=slow),
        pytest.param(covey.MFQ(**CROWD, **QUICK_REPLAY), False, marks=slow),
        pytest.param(covey.MFAC(**CROWD, entropy_coef=10.0, entropy_end=1.0), False, marks=slow),
    ],
    ids=["mfq", "mfac", "mfq of the previous step", "mfac of states"],
)
def test_the_papers_values_explain_a_pay_that_depends_on_the_same_steps_actions(algorithm, exact):
    """Spins that are redrawn at random on every step are paid for agreeing, which the step before cannot foretell."""
    run = covey.train(algorithm, lambda: Ising(size=4, update_share=1.0), steps=10_000, eval_episodes=1, quiet=True)
    loss = run.metrics[-1].get("td_loss") or run.metrics[-1]["critic_loss"]
    assert loss < 0.02 if exact else loss > 0.3


@pytest.mark.parametrize(
    "algorithm",
    [
        pytest.param(covey.MFQ(**TINY_REPLAY, mean_action="same", iterations=1, munchausen=0.9), marks=slow),
        pytest.param(covey.MFAC(**TINY, action_critic=True, recurrent=True), marks=slow),
    ],
    ids=["mfq", "mfac"],
)
def test_garbage_in_dead_slots_changes_nothing_in_the_papers_forms(algorithm):
    clean, dirty = (updates(algorithm, Course(garbage))[0].weights for garbage in (False, True))
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(clean))
    jax.tree.map(np.testing.assert_array_equal, dirty, clean)


def test_settings_that_do_not_go_together_are_refused():
    with pytest.raises(covey.InputError, match=r"need --algo\.mean-action same"):
        covey.MFQ(iterations=2)
    with pytest.raises(covey.InputError, match="needs discrete actions"):
        covey.train(covey.MFAC(action_critic=True), "spread", env_options={"continuous_actions": True})


class Repeated(Bandit):
    def step(self, state, actions, key):
        _, step = super().step(state, actions, key)
        seen, reward = [jnp.ones((2, 1))], step.reward
        return (), self.timestep(seen, reward=reward, truncated=jax.random.uniform(key) < 0.1)


@pytest.mark.parametrize("greedy", [False, pytest.param(True, marks=slow)])
def test_mfq_plays_and_bootstraps_by_the_softmax(greedy):
    """Action 0 pays 1, and two others 0. So at T = 1 it is played with chance p = e/(e + 2), and V = p/(1 − γ)."""
    options = {"gamma": 0.5, "temperature": (1.0,), "normalise_rewards": False, "greedy_target": greedy}
    algorithm = covey.MFQ(**CROWD | options, update_every=4, batch_steps=32, target_every=10, lr_end=0.01)
    run, state = train_with_state(algorithm, Repeated, steps=8000)
    chance, late = np.e / (np.e + 2), run.metrics[len(run.metrics) // 2 :]
    assert sum(row["return"] for row in late) / sum(row["length"] for row in late) == pytest.approx(chance, abs=0.04)
    values = first_values(algorithm, state, Repeated().reset(None)[1])
    assert values == pytest.approx([1 + (1 if greedy else chance)] * 2, abs=0.1)


def test_the_temperature_follows_its_marks():
    algorithm = covey.MFQ(temperature=(1, 0.2, 0.1), temperature_at=(0, 0.8, 1))
    found = [
        algorithm.exploration_temperature(Progress(jnp.float32(steps), jnp.float32(100))) for steps in (0, 40, 90, 120)
    ]
    assert found == pytest.approx([1, 0.6, 0.15, 0.1])
    with pytest.raises(covey.InputError, match="a rising one for each"):
        covey.MFQ(temperature=(1, 0.1), temperature_at=(0.5,))


@slow
def test_a_clip_limits_the_rewards_that_are_learned():
    algorithm = covey.MFQ(**CROWD, reward_clip=0.5, update_every=4, batch_steps=32)
    run, state = train_with_state(algorithm, lambda: Bandit(9.0), steps=3000)
    assert first_values(algorithm, state, Bandit().reset(None)[1]) == pytest.approx([0.5, 0.5], abs=0.03)
    assert run.evaluation.mean_return == 9


def test_the_squeeze_pays_by_its_formula_and_uniform_play_gets_nothing_from_a_thousand():
    def pay(choices):
        task = GaussianSqueeze(agents=len(choices))
        return jax.jit(
            lambda: task.step(task.reset(None)[0], Action(np.array(choices)[:, None], None), None)[1].reward
        )()

    assert pay([5] * 45 + [4] * 55) == pytest.approx([423.033] * 100, abs=1e-3)
    assert (pay(np.arange(1000) % 10) == 0).all()


@pytest.mark.optimised
@pytest.mark.parametrize(("noise", "solves"), [(1.0, True), pytest.param(0.0, False, marks=slow)])
def test_a_large_crowd_learns_only_by_exploring_together(noise, solves):
    run = covey.train(
        "mfac", "gaussian-squeeze", env_options={"agents": 500}, algo_options={"team_noise": noise}, quiet=True
    )
    assert run.evaluation.mean_return > 3800 if solves else run.evaluation.mean_return < 1


@slow
@pytest.mark.parametrize(("munchausen", "settles"), [(0.98, True), (0.0, False)])
def test_a_thousand_agents_settle_on_a_mixture_only_with_munchausens_term(munchausen, settles):
    options = {"munchausen": munchausen} | ({} if settles else {"temperature": (0.3, 0.03, 0.01)})
    run = covey.train("mfq", "gaussian-squeeze", env_options={"agents": 1000}, algo_options=options, quiet=True)
    assert (run.evaluation.mean_return > 0.9 * 4230) == settles


def test_the_part_of_a_team_that_explores_together_shrinks():
    algorithm, team = covey.MFAC(team_noise=1.0, team_noise_end=0.2, hidden=(2,)), Team.of(crowd(200))
    state = jax.eval_shape(lambda: algorithm.init(team, algorithm.rollout_shape, jax.random.key(0)))

    @jax.jit
    def largest_part(steps):
        policy = algorithm.policy(state, Progress(jnp.float32(steps), jnp.float32(100)))
        return jax.vmap(policy.noise)(jax.random.split(jax.random.key(0), 100))[1].mean(1).max()

    assert [largest_part(10), largest_part(50)] == pytest.approx([1, 0.2], abs=0.07)


def test_a_spin_is_paid_for_agreeing_with_its_four_neighbours_on_a_torus():
    task, spins = Ising(size=3, field=0.25), jnp.array([0, 1, 1, 1, 1, 1, 1, 1, 1])
    _, step = jax.jit(lambda key: task.step(task.reset(key)[0], Action(spins[:, None], None), key))(jax.random.key(0))
    assert step.reward.tolist() == [-2.25, 1.25, 1.25, 1.25, 2.25, 2.25, 1.25, 2.25, 2.25]
    assert step.metrics["order"] == pytest.approx(7 / 9)


@slow
@pytest.mark.parametrize(("temperature", "low", "high"), [(0.7, 0.8, 1), (2.0, 0, 0.3)])
def test_spins_order_only_when_cold(temperature, low, high):
    run = covey.train("mfq", "ising", env_options={"size": 10}, algo_options={"temperature": temperature}, quiet=True)
    assert low <= run.evaluation.metrics["order"].mean <= high
