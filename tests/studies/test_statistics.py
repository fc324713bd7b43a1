import numpy as np
import pytest
from scipy import stats

from covey.play.scores import Quantity, Score
from covey.studies.arena import fit_ratings
from covey.studies.reports.statistics import bootstrap, iqm, probability_of_improvement, profile


def arrays(*tasks):
    return [np.array(task, float) for task in tasks]


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert iqm(np.array([100, 1, 2, 3, 4, 5, 9, -50.0])) == 3.5
    assert iqm(np.array([1, 2, 6, 7, 100.0])) == 5
    assert iqm(np.array([1, 2, 9.0])) == 4
    assert bootstrap(arrays([0, 1, 2, 3], [10, 20, 30, 1000])).value == (2 + 3 + 10 + 20) / 4


def test_fewer_than_five_seeds_give_no_interval():
    four, five = [0.98, 0.2, 0.5, 0.7], [0.98, 0.2, 0.5, 0.7, 0.1]
    for tasks in (arrays([0.98, 0.2]), arrays(four), arrays(five, four)):
        assert np.isnan(bootstrap(tasks)[1:]).all()
        assert np.isnan(profile(tasks, np.array([0.6]))[1:]).all()
        assert np.isnan(probability_of_improvement(tasks, arrays(five) * len(tasks))[1:]).all()
    assert np.isfinite(bootstrap(arrays(five))).all()


@pytest.mark.parametrize("tasks", [1, 2])
def test_an_interval_stays_within_the_range_of_the_seeds(tasks):
    value, low, high = bootstrap(arrays([0.98, 0.99, 0.2, 1, 0.1]) * tasks)
    assert 0.1 <= low < value < high <= 1


def test_seeds_that_agree_are_not_taken_for_certainty():
    assert np.isnan(bootstrap(arrays([8] * 5))[1:]).all()
    assert np.isnan(bootstrap(arrays([0] * 5, [10] * 5))[1:]).all()
    # Clopper and Pearson's lower end for five out of five is 0.478, and a share p has an IQM of 2p − ½.
    assert bootstrap(arrays([1] * 5), (0, 1)) == pytest.approx((1, 0.456, 1), abs=0.03)


def test_runs_are_resampled_within_their_tasks_and_their_order_does_not_matter():
    _, low, high = bootstrap(arrays(np.arange(5) / 10, 10 + np.arange(5) / 10))
    assert 5 < low < high < 5.4
    assert bootstrap(arrays([3, 1, 4, 1, 5])) == bootstrap(arrays([5, 4, 3, 1, 1]))


def test_the_probability_of_improvement_counts_pairs_and_halves_ties():
    ours, theirs = arrays([1, 2, 3], [5, 5]), arrays([2, 0], [4, 5, 6, 7])
    assert probability_of_improvement(ours, theirs).value == pytest.approx((4.5 / 6 + 3 / 8) / 2)
    value, low, high = probability_of_improvement(arrays([6, 7, 8, 9, 10]), arrays([1, 2, 3, 4, 5]))
    assert (value, high) == (1, 1)
    assert low == pytest.approx(0.65, abs=0.01)  # at θ = 0.65 the variance is 0.0329, and 1.96 deviations are 0.355


def test_a_profile_weighs_tasks_equally():
    found = profile(arrays([0, 1], [0.2, 0.4, 0.6, 0.8]), np.array([-1, 0.3, 0.7, 1]))
    assert found.value == pytest.approx([1, (1 / 2 + 3 / 4) / 2, (1 / 2 + 1 / 4) / 2, 0])


@pytest.mark.parametrize(("tasks", "seeds"), [(1, 5), (1, 10), (4, 5)])
@pytest.mark.parametrize("law", [stats.norm(), stats.gumbel_l()], ids=["normal", "skewed"])
def test_intervals_cover_at_about_their_stated_rate(law, tasks, seeds):
    random, shifts = np.random.default_rng(0), np.arange(tasks)[:, None] / 2
    truth = iqm((shifts + law.ppf(np.arange(0.5, 10_000) / 10_000)).ravel())
    found = [bootstrap(shifts + law.rvs((tasks, seeds), random)) for _ in range(400)]
    assert 0.915 < np.mean([low <= truth <= high for _, low, high in found]) < 0.99


def two_peaks(random, solved, shape):
    """Win rates of seeds that either solve the task or fail."""
    return np.where(random.random(shape) < solved, 1, 0.2) - 0.05 * random.random(shape)


@pytest.mark.parametrize(
    ("tasks", "seeds", "bounds"), [(1, 5, (0, 1)), (1, 10, (0, 1)), (1, 10, None), (1, 12, None), (4, 5, None)]
)
@pytest.mark.parametrize("solved", [0.3, 0.5, 0.7, 0.9])
def test_intervals_cover_when_seeds_either_solve_or_fail(solved, tasks, seeds, bounds):
    random = np.random.default_rng(0)
    truth = iqm(two_peaks(random, solved, 200_000))
    found = [bootstrap(two_peaks(random, solved, (tasks, seeds)), bounds) for _ in range(300)]
    assert np.mean([low <= truth <= high for _, low, high in found]) > 0.92


def test_without_bounds_five_seeds_miss_only_a_peak_that_none_of_them_is_on():
    random = np.random.default_rng(0)
    truth = iqm(two_peaks(random, 0.6, 200_000))
    on_both = [runs for runs in two_peaks(random, 0.6, (300, 5)) if np.ptp(runs) > 0.5]
    assert all(low <= truth <= high for _, low, high in (bootstrap([runs]) for runs in on_both))


def test_episodes_of_two_values_get_wilsons_interval():
    wins = np.array([1.0] * 31 + [0])
    assert Score(wins).ci95 == pytest.approx((0.8426, 0.9945), abs=1e-4)
    assert Score(2 * wins - 1).ci95 == pytest.approx((0.6851, 0.9889), abs=1e-4)
    assert Score(np.ones(32)).ci95 == pytest.approx((0.8928, 1), abs=1e-4)
    assert Score(np.zeros(32)).ci95 == pytest.approx((0, 0.1072), abs=1e-4)


def test_an_interval_over_episodes_stays_within_their_range_and_needs_them_to_differ():
    assert Score(np.array([1.0] * 30 + [0.9, 0])).ci95 == pytest.approx((0.9018, 1), abs=1e-4)
    for score in (Score(np.full(100, 5.0)), Score(np.array([0.98, 0.2])), Quantity(np.ones(100))):
        assert score.to_json()["ci95"] == [None, None]
        assert "(" not in str(score)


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
