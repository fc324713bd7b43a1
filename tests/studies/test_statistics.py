import numpy as np
import pytest
from scipy import stats

from covey.studies.arena.ratings import fit_ratings
from covey.studies.reports.statistics import bootstrap, iqm, probability_of_improvement, profile


def arrays(*tasks):
    return [np.array(task, float) for task in tasks]


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert iqm(np.array([100, 1, 2, 3, 4, 5, 9, -50.0])) == 3.5
    assert iqm(np.array([1, 2, 6, 7, 100.0])) == 5
    assert iqm(np.array([1, 2, 9.0])) == 4
    assert bootstrap(arrays([0, 1, 2, 3], [10, 20, 30, 1000])).value == (2 + 3 + 10 + 20) / 4


def test_two_runs_give_students_interval_and_one_gives_none():
    # The resampled mean reaches 1 from the centre, and the stretch is √2 · 12.706 / 1.96.
    assert bootstrap(arrays([4, 6])) == pytest.approx((5, 5 - 9.168, 5 + 9.168), abs=1e-3)
    assert np.isnan(bootstrap(arrays([4]))[1:]).all()


def test_runs_are_resampled_within_their_tasks_and_their_order_does_not_matter():
    assert bootstrap(arrays([0] * 4, [10] * 4)) == (5, 5, 5)
    assert bootstrap(arrays([3, 1, 4, 1, 5])) == bootstrap(arrays([5, 4, 3, 1, 1]))


def test_the_probability_of_improvement_counts_pairs_and_halves_ties():
    ours, theirs = arrays([1, 2, 3], [5, 5]), arrays([2, 0], [4, 5, 6, 7])
    assert probability_of_improvement(ours, theirs).value == pytest.approx((4.5 / 6 + 3 / 8) / 2)
    value, low, high = probability_of_improvement(arrays([4, 5, 6]), arrays([1, 2, 3]))
    assert (value, high) == (1, 1)
    assert low == pytest.approx(0.5, abs=0.01)  # at θ = ½ the variance is 7/108, and 1.96 deviations are 0.499


def test_a_profile_weighs_tasks_equally():
    found = profile(arrays([0, 1], [0.2, 0.4, 0.6, 0.8]), np.array([-1, 0.3, 0.7, 1]))
    assert found.value == pytest.approx([1, (1 / 2 + 3 / 4) / 2, (1 / 2 + 1 / 4) / 2, 0])


@pytest.mark.parametrize(("tasks", "seeds"), [(1, 3), (1, 5), (1, 10), (4, 5)])
@pytest.mark.parametrize("law", [stats.norm(), stats.gumbel_l()], ids=["normal", "skewed"])
def test_intervals_cover_at_about_their_stated_rate(law, tasks, seeds):
    random, shifts = np.random.default_rng(0), np.arange(tasks)[:, None] / 2
    truth = iqm((shifts + law.ppf(np.arange(0.5, 10_000) / 10_000)).ravel())
    found = [bootstrap(shifts + law.rvs((tasks, seeds), random)) for _ in range(400)]
    assert 0.915 < np.mean([low <= truth <= high for _, low, high in found]) < 0.99


@pytest.mark.parametrize(("seeds", "lead"), [(5, 0), (5, 1), (10, 2)])
def test_the_interval_of_the_probability_of_improvement_covers(seeds, lead):
    random, truth = np.random.default_rng(0), stats.norm.cdf(lead / np.sqrt(2))
    found = [probability_of_improvement(*random.normal([[[lead]], [[0]]], size=(2, 1, seeds))) for _ in range(1000)]
    assert 0.93 < np.mean([low <= truth <= high for _, low, high in found]) < 0.99


def test_ratings_match_a_worked_pair_and_ignore_the_order_of_players():
    # With the added draw it is 7.5 to 2.5: a lead of 400·log₁₀ 3, with a variance of 1/(10 · ¾ · ¼) in natural units.
    ratings, halves = fit_ratings(np.array([[0, 7], [2, 0.0]]))
    assert ratings == pytest.approx([95.42, -95.42], abs=0.01)
    assert halves == pytest.approx([124.3, 124.3], abs=0.1)
    points, order = np.array([[0, 9, 10], [1, 0, 6.5], [0, 3.5, 0]]), [2, 0, 1]
    assert fit_ratings(points[np.ix_(order, order)])[0] == pytest.approx(fit_ratings(points)[0][order])
