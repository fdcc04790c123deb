"""How often compare is wrong, on seeded noise whose true change is known."""

import numpy as np
import pytest

from boardrun.results.comparison import compare_cases
from support.results import made_case

TRIALS = 200


def autoregressive(random, runs, correlation):
    values = random.normal(size=runs)
    for index in range(1, runs):
        values[index] = correlation * values[index - 1] + np.sqrt(1 - correlation**2) * values[index]
    return values


# In units of 2% of the cost.
NOISES = {
    "normal": lambda random, runs: random.normal(size=runs),
    "lognormal": lambda random, runs: random.lognormal(size=runs),
    "outliers": lambda random, runs: random.normal(size=runs) + 100 * (random.random(runs) < 0.05),
    "two groups": lambda random, runs: random.normal(size=runs) / 4 + 2.5 * (random.random(runs) < 0.5),
    "correlated": lambda random, runs: autoregressive(random, runs, 0.5),
    "sticky": lambda random, runs: autoregressive(random, runs, 0.9),
    "wandering": lambda random, runs: np.cumsum(random.normal(size=runs)) / np.sqrt(runs),
}
# A few runs cannot show noise that is slower than they are.
FEWEST_RUNS = {"correlated": 10, "sticky": 100}
# A random walk moves the cost itself, however many runs there are. Only the threshold can allow for that.
THRESHOLDS = {"wandering": 5}


def comparisons(noise, runs, factor, trials, threshold=0):
    random = np.random.default_rng(0)

    def measure(cost):
        return [made_case((cost * (1 + 0.02 * NOISES[noise](random, runs))).astype(int).tolist())]

    return [compare_cases(measure(1e6), measure(1e6 * factor), threshold)[0] for _ in range(trials)]


@pytest.mark.parametrize(
    ("noise", "runs"),
    [
        pytest.param(noise, runs, marks=[pytest.mark.slow] if runs == 100 else [pytest.mark.long] * (runs > 100))
        for noise in NOISES
        for runs in (4, 10, 30, 100, 1000)
        if runs >= FEWEST_RUNS.get(noise, 0)
    ],
)
def test_at_most_one_false_alarm_in_twenty(noise, runs):
    found = [each.verdict for each in comparisons(noise, runs, 1.0, TRIALS, THRESHOLDS.get(noise, 0))]
    assert found.count("regression") + found.count("improvement") <= TRIALS / 20


@pytest.mark.parametrize("noise", NOISES)
def test_a_real_change_is_found(noise):
    found = [each.verdict for each in comparisons(noise, 100, 1.1, 50)]
    assert found.count("regression") >= 48


@pytest.mark.parametrize("noise", NOISES)
def test_a_slowdown_of_15_percent_never_passes_a_threshold_of_10(noise):
    assert all(each.interval_percent[1] > 10 for each in comparisons(noise, 100, 1.15, 50, threshold=10))


def test_the_interval_joins_the_second_lowest_and_highest_blocks():
    def measured(medians):
        return [made_case([count for median in medians for count in (median, 1, 10**6)])]

    old = measured([1000, 1010, 500, 1020, 990, 1000, 1000, 3000, 1000, 1000])
    new = measured([2000, 2100, 2000, 1900, 2000, 2000, 9000, 2000, 100, 2000])
    (found,) = compare_cases(old, new, threshold=2)
    assert found.interval_percent == pytest.approx((100 * (1900 / 1020 - 1), 100 * (2100 / 990 - 1)))


def test_more_samples_do_not_hide_a_slow_spell():
    def measured(runs):
        return [made_case([1000] * (7 * runs // 10) + [1200] * (3 * runs // 10))]

    for runs in (10, 10_000):
        (found,) = compare_cases(measured(runs), measured(runs), threshold=10)
        assert (found.too_noisy, found.interval_percent[1]) == (True, 20)
