"""Environments that depart from their interface in ordinary ways are played as their authors meant."""

import numpy as np
import pytest
from support import habits
from support.algorithms import CASES
from support.apis import ROUNDS, Parallel, named
from support.rows import rows, source
from support.runs import covey_command

import covey

SMALL = {case.name: case.small for case in reversed(CASES)}


def train(env, algo="mappo", steps=6000, **settings):
    return covey.train(algo, env, steps=steps, algo_options=SMALL[algo], **{"quiet": True} | settings)


@pytest.mark.usefixtures("brief_probe")
@pytest.mark.parametrize("env", [habits.ExtraAxis, habits.Misdeclared, habits.Enums, habits.TooNarrow, habits.Reborn])
def test_a_habit_changes_nothing_in_the_rows(env):
    ours, plain = rows(env, 12), rows(Parallel, 12)
    assert (ours.observations[0].vector == plain.observations[0].vector).all()
    for name in ("reward", "alive", "acting", "terminated", "last", "terminal"):
        assert (getattr(ours, name) == getattr(plain, name)).all(), name


def test_a_first_observation_of_none_is_zeros():
    steps = rows(habits.BlankStart, 3)
    assert steps.observations[0].vector.any((1, 2)).tolist() == [False, True, True]
    assert steps.acting.all()


def test_an_agent_that_sits_out_waits():
    steps = rows(habits.Resting, ROUNDS + 1)
    assert steps.alive.all()
    assert steps.acting[:, 1].tolist() == [True, False, True, False, True]
    assert not source(habits.Resting).spec.observes_waiting


def test_a_reward_after_an_agent_has_left_counts():
    gone, kept = (rows(habits.Bequest, 50, keep_dead=keep) for keep in (False, True))
    assert gone.reward[:, 0].any()
    assert (gone.reward[:, 0] == gone.reward[:, 1]).all()
    assert (kept.reward == gone.reward).all()
    assert kept.acting[:5, 0].tolist() == [True, False, False, False, False]
    assert kept.terminated[:5].tolist() == 4 * [[False, False]] + [[True, False]]  # the other meets the time limit


@pytest.mark.ci
@pytest.mark.parametrize(
    ("env", "settings", "best"),
    [
        pytest.param(habits.Misdeclared, {}, ROUNDS, marks=pytest.mark.slow),
        pytest.param(habits.Reborn, {}, ROUNDS, marks=pytest.mark.slow),
        (habits.Resting, {}, 0.75 * ROUNDS),
        (habits.Bequest, {"keep_dead": True}, ROUNDS),
    ],
)
def test_the_best_return_is_reached(env, settings, best):
    run = train(env, **settings)
    assert run.evaluation.mean_return == best
    assert covey.evaluate(run, env, episodes=4).mean_return == best


def test_a_cooperative_relay_is_not_taken_for_a_contest(caplog):
    run = train(habits.Relay, "qmix", steps=3000)
    assert [row["reward_correlation"] for row in run.metrics[-3:]] == [0, 0, 0]
    assert not caplog.text


@pytest.mark.ci
def test_a_zero_sum_game_shows_each_side_and_short_games_are_scored_over_many(capfd):
    status, out, err = covey_command(capfd, "train", "mappo", "support.habits:Duel", "--steps=6k", "--out=run")
    assert status == 0
    assert "--self-play" in err
    assert [line.split()[2:4] for line in out.splitlines() if "return of" in line] == [["ann_0", "4"], ["ann_1", "-4"]]
    assert 16 < int(out.partition("Means of ")[2].split()[0]) <= 6000 // 10 // (2 * ROUNDS)  # as the budget allows
    assert list(covey.evaluate("run", episodes=2).teams) == ["ann_0", "ann_1"]


def test_rewards_that_cancel_by_chance_are_not_a_zero_sum_game():
    class Signed(Parallel):
        episodes = 0

        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            self.episodes += self.round == 1
            return observations, dict(zip(rewards, [1, -1 if self.episodes <= 5 else 1], strict=True)), *rest

    assert not source(Signed).profile.has_opponents
    assert source(habits.Duel).profile.has_opponents
    assert np.abs(rows(habits.Duel, 20).reward.sum(1)).max() == 0


def test_a_long_game_that_pays_only_at_its_end_is_seen_to_be_zero_sum():
    class Siege(Parallel):
        def step(self, actions):
            self.round += 1
            is_over = self.round == 400
            return named(self.views()), named([is_over, -is_over]), named([is_over] * 2), named([False] * 2), {}

    assert source(Siege).profile.has_opponents


def test_a_broken_state_is_reported_in_one_line():
    class Wordy(Parallel):
        def state(self):
            raise ValueError("No map.\nHere is some advice.")

    assert source(Wordy).probe.state == "unusable (ValueError: No map.), so the joined observations stand in"
