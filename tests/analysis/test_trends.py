"""The detectors of outliers, shifts and drifts, on planted series."""

import numpy as np
import pytest

from rl_insight_tui.analysis.series import trends
from rl_insight_tui.analysis.series.trends import is_gradual, outliers, shifts, steady_stretch


def noisy(*stretches):
    times = np.concatenate(stretches).astype(float)
    return times * np.random.default_rng(0).uniform(0.98, 1.02, len(times))


@pytest.mark.parametrize(
    ("after", "gradual"),
    [
        (np.full(40, 90), False),
        (np.linspace(60, 120, 40), True),
        (np.append(np.linspace(60, 90, 12), np.full(48, 90)), False),
    ],
)
def test_only_a_climb_that_goes_on_is_a_drift(after, gradual):
    times = noisy(np.full(30, 60), after)
    (shift,) = shifts(times, [])
    assert is_gradual(times, shift) == gradual


def test_a_shift_names_no_step_that_was_as_quick_as_before():
    times = noisy(np.full(5, 110), np.full(30, 60))
    assert [shift.raised for shift in shifts(times, [])] == [slice(0, 5)]


def test_a_lasting_change_makes_no_outlier_and_sets_the_usual_step():
    times = noisy(np.full(30, 60), np.full(20, 90))
    times[10] = 200
    assert np.flatnonzero(outliers(times, 1).extra_ns).tolist() == [10]
    assert steady_stretch(times) == slice(30, 50)


def test_no_level_is_missed_in_a_series_that_looks_steady(monkeypatch):
    chance, cases = np.random.default_rng(0), []
    for _ in range(300):
        times_ns = chance.normal(100, chance.choice([0.1, 2]), chance.integers(12, 50))
        times_ns[chance.integers(len(times_ns)) :][: chance.integers(1, 12)] *= chance.uniform(0.7, 1.4)
        cases.append(times_ns)
    found = [(trends.steady_stretch(each), trends.shifts(each, [])) for each in cases]
    assert 50 < sum(trends._may_differ(each, 1.1) for each in cases) < 250
    monkeypatch.setattr(trends, "_may_differ", lambda *_: True)
    assert found == [(trends.steady_stretch(each), trends.shifts(each, [])) for each in cases]
