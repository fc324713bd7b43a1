"""`--data` beside play, `--offline`, and OG-MARL's vaults."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.hosted import Toy
from support.logs import log_of, toy_logs
from support.profiles import Courier, Decoy
from support.rows import source
from support.runs import assert_same_run, stop_at
from support.slow import Counted, Pointing

import covey
from covey.core import Action
from covey.data.folder import episode_reader
from covey.parts.rl.conservatism import cloning_penalty, cql_penalty
from covey.parts.rl.returns import agent_transitions

SMALL = {"hidden": (16,), "optimiser": "adam", "batch_steps": 32}


class Lock(Toy):
    """Nothing is paid until both agents have named their cues 8 times in a row, which random play never does."""

    def __init__(self):
        super().__init__(length=8, ends_by="termination")

    def observations(self):
        self.is_open = not self.time or self.is_open
        return {
            agent: np.float32([seen[0], self.time * self.is_open]) for agent, seen in super().observations().items()
        }

    def step(self, actions):
        self.is_open &= all(actions[agent] == cue for agent, cue in self.cues.items())
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, float(self.is_open and self.time == 8)), *rest


def write(env, choose, count=100, folder="data"):
    return covey.write_episodes((log_of(env(), seed, choose) for seed in range(count)), folder, env)


def score(algo, env, options=None, **settings):
    run = covey.train(algo, env, algo_options=SMALL | (options or {}), eval_every=10**9, quiet=True, **settings)
    return covey.evaluate(run, env=env, episodes=40).mean_return


def at_random(env, agent, observation):
    return env.generator.integers(2) if isinstance(env, Counted) else env.generator.uniform(-1, 1, 1).astype("f")


def test_the_penalties_have_their_values():
    q, legal = jnp.array([[[0.1, 0.0, 9.0]]]), jnp.array([[[True, True, False]]])
    assert cql_penalty(q, legal, jnp.array([[1]])) == pytest.approx(0.1 * np.log(1 + np.e))
    actions = Action(jnp.array([[0], [1]]), jnp.array([[0.5, 0.1], [7.0, 7.0]]))
    loss = cloning_penalty(jnp.log(jnp.full((2, 1, 2), 0.5)), jnp.zeros((2, 2)), actions, jnp.array([True, False]))
    assert loss == pytest.approx(np.log(2) + np.log(0.13 + 1e-3))


@pytest.mark.optimised
@pytest.mark.ci
def test_logs_teach_what_play_does_not_find():
    data = write(Lock, lambda env, agent, seen: int(seen[0]) ^ int(env.generator.random() < 0.05))
    assert score("vdn", Lock, steps=2000, data=data) == 1
    assert score("vdn", Lock, steps=2000) < 0.2


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("algo", "env", "least"), [("iql", Counted, 5), pytest.param("isac", Pointing, -0.3, marks=pytest.mark.ci)]
)
def test_offline_learning_beats_random_logs_without_playing(algo, env, least):
    data, Counted.steps = write(env, at_random), 0
    assert score(algo, env, {"update_every": 4}, steps=8000, data=data, offline=True) >= least
    assert Counted.steps < 3000  # those of the probes and the scores


@pytest.mark.ci
@pytest.mark.optimised
@pytest.mark.parametrize("algo", ["iql", "iddpg"])
def test_only_a_conservative_learner_keeps_to_an_experts_actions(algo):
    """Every logged action is paid −1, so one that was never tried looks better."""
    env = {"iql": lambda: Toy(pay=-1.0), "iddpg": lambda: Pointing(pay=-1.0)}[algo]
    choose = (lambda env, agent, seen: int(seen[0])) if algo == "iql" else (lambda env, agent, seen: seen[:1] / 2)
    settings = {"steps": 8000, "data": write(env, choose), "offline": True}
    expert, options = -5 * (algo == "iql"), {"update_every": 4, "sample": False}
    assert score(algo, env, options, **settings) == pytest.approx(expert, abs=0.05)
    assert abs(score(algo, env, options | {"conservatism": 0.0}, **settings) - expert) > 0.5


def test_half_of_a_batch_is_from_the_logs_and_only_play_counts():
    class Watching(covey.IQL):
        name = "watching"

        def after_gradient_step(self, step):
            return {"logged": (step.batch.steps.observations[0].vector[..., 0] >= 10).mean()}

    data = covey.write_episodes([log_of(Toy(offset=10.0), 0, lambda *_: 1)], "data", Toy)
    run = covey.train(Watching, Toy, steps=640, data=data, algo_options=SMALL | {"update_every": 16}, quiet=True)
    rows = [row for row in run.metrics if "logged" in row]
    assert rows and {row["logged"] for row in rows} == {0.5}
    assert rows[-1]["updates_per_step"] == pytest.approx(1 / 16, rel=0.3) and rows[-1]["episodes"] <= run.steps / 5


def test_a_policy_that_reads_its_last_action_reads_the_logged_one():
    data = covey.write_episodes(toy_logs(3), "data", Toy)
    trainer = covey.Trainer("vdn", Toy, data=data, offline=True, algo_options=SMALL | {"previous_action": True})
    steps, actions, extras = trainer.collect()
    goes_on = ~steps.first[1:-1] & ~steps.last[:-2]
    np.testing.assert_array_equal(
        extras["all"].previous[1:].argmax(-1)[goes_on], actions.discrete[:-1, ..., 0][goes_on]
    )


@pytest.mark.parametrize(
    ("algo", "env", "offline"),
    [
        ("vdn", "support.hosted:Toy", False),
        pytest.param("qmix", "two-step", True, marks=pytest.mark.ci),
        pytest.param("masac", "spread", False, marks=pytest.mark.ci),
        pytest.param("mfq", "spread", False, marks=pytest.mark.ci),
    ],
)
def test_a_run_with_logs_resumes_exactly(algo, env, offline):
    covey.record("random", env=env, episodes=5, out="data")
    options = SMALL | {"recurrent": True, "update_every": 32, "sequence_length": 4}
    settings = {"steps": 1000, "data": "data", "offline": offline, "algo_options": options, "quiet": True}
    whole, parts = covey.train(algo, env, **settings), covey.train(algo, env, callbacks=[stop_at(400)], **settings)
    assert parts.steps < whole.steps
    assert_same_run(whole, covey.resume(parts, quiet=True))


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("mappo", {"data": "data"}, "mappo has no replay"),
        ("vdn", {"offline": True}, "Give their folder with --data"),
        ("vdn", {"algo_options": {"logs_per_step": 2}}, "mixes --data with play"),
        ("vdn", {"data": "data", "info": ["hit"], "limit": ["hit=1"]}, "--data does not go with --limit"),
        ("iql", {"data": "data", "self_play": True}, "Self-play cannot learn from recorded"),
    ],
)
def test_what_cannot_learn_from_logs_is_refused(algo, settings, message):
    covey.write_episodes(toy_logs(), "data", Toy)
    with pytest.raises(covey.InputError, match=message):
        covey.Trainer(algo, Toy, **settings)


def write_vault(name="Good", **changes):
    """For Toy: an episode of 3 steps that is cut off, one of 2 in which agent 1 dies first, and the start of one."""
    from flashbax.buffers.trajectory_buffer import TrajectoryBufferState
    from flashbax.vault import Vault

    experience = {
        "observations": np.arange(24, dtype="f").reshape(6, 2, 2),
        "actions": np.array([[0, 1], [1, 1], [0, 0], [1, 0], [1, 0], [0, 1]], "i"),
        "rewards": np.arange(12, dtype="f").reshape(6, 2),
        "terminals": np.array([[0, 0], [0, 0], [0, 0], [0, 1], [1, 1], [0, 0]], "f"),
        "truncations": np.array([[0, 0], [0, 0], [1, 1], [0, 0], [0, 0], [0, 0]], "f"),
        "infos": {"legals": np.array([[[1, 0], [1, 1]], *[[[1, 1]] * 2] * 5], "f")},
    }
    experience = {key: value for key, value in (experience | changes).items() if value is not None}
    experience = jax.tree.map(lambda x: jnp.asarray(np.concatenate([x, x[:1]])[None]), experience)
    vault = Vault("toy.vlt", experience, rel_dir="vaults", vault_uid=name)
    vault.write(TrajectoryBufferState(experience=experience, current_index=6, is_full=False))
    return Path("vaults/toy.vlt", name)


def test_a_vault_is_read_as_episodes():
    spec = source(Toy).spec
    read, count = episode_reader(write_vault(), spec, (), spec.agents[::-1])
    (cut_off, actions), (ended, _) = read(0), read(1)
    assert count == 3 and not cut_off.step.terminal[-1] and ended.step.terminal[-1]
    assert cut_off.step.observations[0].vector[1].tolist() == [[6, 7], [4, 5]]
    assert cut_off.step.reward[1:].tolist() == [[1, 0], [3, 2], [5, 4]]
    assert actions.discrete[:3, :, 0].tolist() == [[1, 0], [1, 1], [0, 0]]
    assert cut_off.step.mask[0, :, 0].tolist() == [[True, True], [True, False]]
    assert ended.step.alive.tolist() == [[True, True], [False, True], [False, False]]
    assert ended.step.terminated.tolist() == [[False, False], [True, False], [False, True]]


@pytest.mark.parametrize(("algo", "offline"), [("bc", False), ("vdn", True)])
@pytest.mark.ci
def test_a_run_learns_from_a_vault(algo, offline):
    write_vault()
    assert covey.train(algo, Toy, data="vaults/toy.vlt", offline=offline, steps=200, quiet=True).steps >= 200


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "has no rewards"),
        ({"observations": np.ones((6, 3, 2), "f")}, "the environment's 2 agents"),
        ({"observations": np.ones((6, 2, 4), "f")}, "Episode 0 of .* does not fit.*'observation'"),
        ({"actions": np.ones((6, 2), "i")}, "its mask forbids it"),
    ],
)
def test_a_vault_that_does_not_fit_is_refused(changes, message):
    with pytest.raises(covey.InputError, match=message):
        covey.Trainer("vdn", Toy, data=write_vault(**changes), offline=True)


def test_a_vault_with_several_data_sets_or_a_damaged_one_is_refused():
    good, _ = write_vault(), write_vault("Poor")
    with pytest.raises(covey.InputError, match="several data sets: Good.*Poor"):
        covey.Trainer("vdn", Toy, data=good.parent, offline=True)
    (good / "metadata.json").write_text("{")
    with pytest.raises(covey.InputError, match="is damaged"):
        covey.Trainer("vdn", Toy, data=good, offline=True)


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize(("env", "pay"), [(Courier, 10), (Decoy, 5)])
def test_an_agent_that_has_left_is_paid_in_the_logs_as_in_play(env, pay, offline):
    covey.record("random", env=env, episodes=8, out="data")
    trainer = covey.Trainer("iql", env, data="data", offline=offline, steps=30_000, algo_options=SMALL)
    steps = jax.tree.map(lambda rows: rows[:, -16:], trainer.collect().steps)
    has_left = ~steps.acting[:-1, :, 0] & steps.terminal[1:]
    assert has_left.any() and (agent_transitions(steps).rewards[..., 0][has_left] == pay).all()


def test_a_runs_config_serves_for_a_run_with_logs_and_for_one_without_play():
    data = covey.write_episodes(toy_logs(), "data", Toy)
    with covey.Trainer("vdn", Toy, steps=1000, data=data, algo_options=SMALL, out="run") as first:
        first.collect()
    settings = covey.Trainer("auto", Toy, config="run/config.toml", offline=True).settings
    assert [settings[name].value for name in ("overlap", "algo.logs_per_step", "algo.conservatism")] == [False, 0, 1]
    assert settings["algo.hidden"].value == (16,) and not settings["final_episodes"].is_given
