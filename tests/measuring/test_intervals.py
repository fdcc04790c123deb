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
FEWEST_RUNS = {"sticky": 100, "wandering": 30}


def verdicts(noise, runs, factor, trials):
    random = np.random.default_rng(0)

    def measure(cost):
        return [made_case((cost * (1 + 0.02 * NOISES[noise](random, runs))).astype(int).tolist())]

    return [compare_cases(measure(1e6), measure(1e6 * factor), threshold=0)[0].verdict for _ in range(trials)]


@pytest.mark.parametrize(
    ("noise", "runs"),
    [
        pytest.param(noise, runs, marks=[pytest.mark.slow] if runs == 100 else [pytest.mark.long] * (runs > 100))
        for noise in NOISES
        for runs in (3, 10, 30, 100, 1000)
        if runs >= FEWEST_RUNS.get(noise, 0)
    ],
)
def test_at_most_one_false_alarm_in_twenty(noise, runs):
    found = verdicts(noise, runs, 1.0, TRIALS)
    assert found.count("regression") + found.count("improvement") <= TRIALS / 20


@pytest.mark.parametrize("noise", NOISES)
def test_a_real_change_is_found(noise):
    assert verdicts(noise, 100, 1.1, 50).count("regression") >= (40 if noise in FEWEST_RUNS else 48)


def test_the_interval_of_two_runs_is_students():
    # Each side's logs are log(1.01) apart, so its mean's standard error is half of that. t is tan(0.475 pi).
    margin = np.tan(0.475 * np.pi) * np.sqrt(np.pi / 2) * np.sqrt(2) * np.log(1.01) / 2
    (found,) = compare_cases([made_case([1000, 1010])], [made_case([2000, 2020])], threshold=2)
    assert found.interval_percent == pytest.approx(100 * (2 * np.exp([-margin, margin]) - 1), rel=1e-4)
