"""The shortcut for forms of a log that repeat each other gives what the long way does."""

import numpy as np

from rl_insight_tui.assemble.logs import merge
from rl_insight_tui.frameworks.series import Column, Series
from rl_insight_tui.frameworks.trl import TRL
from rl_insight_tui.frameworks.verl import VERL


def form(chance):
    count, names = chance.integers(3, 5), ["timing_s/step", "timing_s/gen", *TRL.logs.pace_keys[:2]]
    rows = {name: np.arange(count)[chance.random(count) < 0.97] for name in chance.permutation(names)}
    columns = [Column.of(str(name), own, chance.random(len(own))) for name, own in rows.items()]
    times_s = np.where(chance.random(count) < 0.1, np.nan, chance.random(count))
    return Series.of(np.arange(count) + (chance.random() < 0.1), times_s, columns)


def test_a_form_stands_for_the_others_only_if_they_add_nothing(monkeypatch):
    chance = np.random.default_rng(0)
    cases = [
        ([form(chance), form(chance)], chance.integers(0, 4, 2).tolist(), framework.logs)
        for framework in [VERL, TRL] * 150
    ]
    found = [merge.merged(*each) for each in cases]
    assert 30 < sum(merge._whole_form(*each) is not None for each in cases) < 270
    monkeypatch.setattr(merge, "_whole_form", lambda *_: None)
    for (series, again), case in zip(found, cases, strict=True):
        expected, expected_again = merge.merged(*case)
        assert series == expected and again.tolist() == expected_again.tolist()
