"""Files that time a launch only together: parallel monitors, stdout and stderr, a console and a summary."""

import re
from collections.abc import Sequence

import msgspec
import numpy as np

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.leftovers import job_name
from rl_insight_tui.assemble.logs.nesting import has_times
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import ints
from rl_insight_tui.formats.logs import tables
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY, SUMMARY
from rl_insight_tui.frameworks.classic import EPISODE_LENGTH
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.places import PLACES, PROGRESS, Progress
from rl_insight_tui.frameworks.registry import framework_named
from rl_insight_tui.frameworks.series import ELAPSED, MAX_STEP, Column, LoggedRows, Series
from rl_insight_tui.loader.capture import Attachments

_File = tuple[Attachments, LoggedRows]


def with_monitors_joined(files: Sequence[_File]) -> list[_File]:
    """Parallel environments each write a numbered monitor, and the run's speed is that of all of them."""
    monitors = [each for each in files if each[1].format == tables.MONITOR and each[1].series.columns]
    found = [each for each in files if each[1].format != tables.MONITOR or not each[1].series.columns]
    by_name = grouped(
        monitors, lambda each: (each[0].source.path.parent, re.sub(r"\d+", "", each[0].source.path.name))
    )
    for named in by_name.values():
        own = [copies[0] for copies in grouped(named, lambda each: msgspec.msgpack.encode(each[1])).values()]
        starts_s = [rows.series.times_s[0] - _values(rows.series, ELAPSED)[0] for _, rows in own]
        ends_s = [rows.series.times_s[-1] for _, rows in own]
        are_parallel = max(np.ptp(starts_s), np.ptp(ends_s)) < (min(ends_s) - max(starts_s)) / 2
        if len(own) == 1 or not are_parallel:
            found += own
            continue
        times_s = np.concatenate([rows.series.times_s for _, rows in own])
        order = times_s.argsort(kind="stable")
        values = {
            name: np.concatenate([_values(rows.series, name) for _, rows in own])[order]
            for name in own[0][1].series.names
        } | {ELAPSED: times_s[order] - max(starts_s)}
        columns = (Column.of(name, np.arange(len(order)), each) for name, each in values.items())
        series = Series.of(ints(values[EPISODE_LENGTH].cumsum()), times_s[order], columns)
        name = own[0][0].source.path.absolute().parent.name
        found.append((own[0][0], msgspec.structs.replace(own[0][1], series=series, name=name)))
    return found


def with_bars_joined(files: Sequence[_File]) -> list[_File]:
    """A trainer prints its rows to stdout and its bar to stderr, and a scheduler may keep the two apart."""
    found = list(files)
    bars = {
        job_name(held.source.path.absolute())[:2]: held
        for held, rows in files
        if PROGRESS in held.blocks and rows.series.names == [ELAPSED]
    }
    for at, (held, rows) in enumerate(files if bars else ()):
        style = (framework := framework_named(rows.framework)).logs.console
        other = bars.get(job_name(held.source.path.absolute())[:2])
        if not (other and style and style.numbers and PLACES in held.blocks) or rows.series.column(ELAPSED):
            continue
        from rl_insight_tui.formats.logs.console.clocked import Stepped, by_its_bar  # Few runs need it.

        places = np.full(
            (len(rows.series.steps), 2), MAX_STEP
        )  # The rows count as coming after all of the bar.
        timed = by_its_bar(Stepped(rows.series, places, framework), other.read(PROGRESS, Progress)[0])
        if framework.logs.pace_column(rows.series) and not timed.is_unnumbered:
            found[at] = held, msgspec.structs.replace(rows, series=timed.series, is_unnumbered=False)
    return found


def with_summaries_joined(files: Sequence[_File]) -> list[_File]:
    """wandb's summary stands in for a missing `.wandb`, where the console beside it has no clock."""
    places = {held.source.path.absolute(): at for at, (held, _) in enumerate(files)}
    found: list[_File | None] = list(files)
    for path, at in ((path, at) for path, at in places.items() if path.name == SUMMARY):
        other = places.get(path.with_name(CONSOLE_COPY))
        if other is None or not files[other][1].series.columns:
            continue
        held, rows = files[other]
        series = _timed_by_summary(rows, files[at][1].series)
        if series is None or series.columns:  # Otherwise the summary is read in the console's place.
            found[at] = None
        if series is not None:
            found[other] = held, msgspec.structs.replace(rows, series=series)
    return list(filter(None, found))


def _timed_by_summary(rows: LoggedRows, summary: Series) -> Series | None:
    """Returns a console's rows with the summary's length as their clock, or None if that adds nothing.

    They are empty if they have no numbers by which the two could be joined.
    """
    series, rules = rows.series, framework_named(rows.framework).logs
    if not (whole := summary.column(ELAPSED)):
        return None
    if not rows.framework and not has_times(rules, series) and (np.diff(series.steps) >= 0).all():
        # A count that begins late went on from an earlier run, whose time the summary may lack.
        if series.steps[0] > thresholds.FROM_START_SHARE * series.steps[-1]:
            return None
        elapsed = Column.of(ELAPSED, ints([len(series.steps) - 1]), whole.values)
        return Series.of(series.steps, series.times_s, [*series.columns, elapsed])
    # wandb stops updating a bar that has scrolled away.
    timed = series.steps[own.rows[-1]] if (own := series.column(ELAPSED)) else 0
    if not rules.outside_step or 2 * timed >= summary.steps[0] or rules.column(series, Key.RUNTIME):
        return None
    if rows.is_unnumbered:
        return Series()
    elapsed = Column.of(ELAPSED, ints([len(series.steps)]), whole.values)
    columns = [*(each for each in series.columns if each is not own), elapsed]
    return Series.of(np.append(series.steps, summary.steps), np.append(series.times_s, np.nan), columns)


def _values(series: Series, name: str) -> np.ndarray:
    return column.values if (column := series.column(name)) else np.full(len(series.steps), np.nan)
