"""Which logged rows are one launch: the pieces of its files, its several writers, and its other forms."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from rl_insight_tui.assemble import thresholds
from rl_insight_tui.assemble.logs.merge import FLOAT32_ERROR, agree
from rl_insight_tui.assemble.logs.parts import LaunchFiles, Part, pace_column, vocabulary
from rl_insight_tui.assemble.logs.trails import FILE_END, FILE_START, borders, told_restarts
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Ints, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.logs import tensorboard, wandb
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY, SUMMARY
from rl_insight_tui.frameworks.places import PROGRESS, Progress
from rl_insight_tui.frameworks.registry import UNKNOWN, framework_named, framework_of_keys
from rl_insight_tui.frameworks.series import ELAPSED, Column, LoggedRows, Series
from rl_insight_tui.frameworks.signs import CLOCK_SPAN, ClockSpan
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.discovery.walk import natural_order

_EVENT_FILE = regex(r"tfevents\.\d+\.(.+\.\d+)\.(\d{1,9})$")  # It has the host and process, and a count.
_NEIGHBOURS = 16  # A launch is compared with this many earlier ones, which keeps the search linear.


def launches_of(
    files: Sequence[tuple[Attachments, LoggedRows]], problems: list[Problem]
) -> list[LaunchFiles]:
    """The launches that wrote these files, in no particular order."""
    parts = [part for held, rows in files for part in _split_at_restarts(held, rows)]
    parts.sort(key=lambda part: natural_order(str(part.path)))
    launches = [launch for own in _by_place(parts) for launch in _of_one_place(own)]
    problems += (problem for launch in launches for problem in _trainings_left_out(launch))
    timed = _with_writers_joined([launch for launch in launches if launch.timer_keys])
    timed += [launch for launch in launches if not launch.timer_keys and launch.is_strided]
    others = [launch for launch in launches if not launch.timer_keys and not launch.is_strided]
    # Checkpoints first join each other, since an early one may share no step with the log of a later launch.
    saved = _with_forms_joined([each for each in timed if each.main.rows.is_snapshot], problems)
    return (
        _with_forms_joined([each for each in timed if not each.main.rows.is_snapshot] + saved, problems)
        + others
    )


def _split_at_restarts(held: Attachments, rows: LoggedRows) -> Iterator[Part]:
    """A launch begins wherever a file's count of steps goes back, or its other lines show a new start."""
    series = rows.series
    framework, timer_keys = vocabulary(rows.framework, frozenset(series.names))
    series = framework.logs.gather(series)
    rows = msgspec.structs.replace(rows, series=series)
    column = pace_column(series, framework, timer_keys)
    cuts, edges = [0], [FILE_START, FILE_END]
    if column and not rows.is_excerpt:
        # An unknown program may log many rows under one step, and so may one that counts env steps.
        is_once = framework is not UNKNOWN and not framework.logs.counts_env_steps
        restarts = _restarts(series, column, bool(timer_keys), is_once)
        if len(told := told_restarts(held, ints(column.rows))):
            restarts = np.union1d(restarts, told)
        edges = borders(held, ints(column.rows), restarts)
        for at in restarts.tolist():
            # Other keys of the new launch's first step may come before this one.
            after, until = column.rows[at - 1] + 1, column.rows[at]
            is_new = series.steps[after : until + 1] <= series.steps[until]
            is_new &= series.steps[after : until + 1] != series.steps[after - 1]
            cuts.append(int(after + is_new.argmax()) if is_new.any() else int(until))
    if len(cuts) == 1:
        yield Part(held, rows)
        return
    for position, (first, stop) in enumerate(zip(cuts, [*cuts[1:], len(series.steps)], strict=True)):
        own = msgspec.structs.replace(rows, series=series.between(first, stop))
        yield Part(held, own, position, first, edges[position], edges[position + 1])


def _restarts(series: Series, pace: Column, is_timer: bool, is_once: bool) -> Ints:
    """The positions in `pace` at which the steps go back. `is_once` says that a launch logs a step once."""
    steps = series.steps[pace.rows]
    if ((moves := steps[1:] - steps[:-1]) > 0).all():
        return ints([])
    is_back, times = moves < 0, pace.values
    if is_timer:  # The same step with another time was run again.
        is_back |= (moves == 0) & ~np.isclose(times[1:], times[:-1], FLOAT32_ERROR, thresholds.ROUNDING_S)
    # The first step again, long after the last row, is no other writer's, however often it comes.
    is_later = np.diff(series.times_s[pace.rows]) > thresholds.WRITERS_SLACK_S
    is_start = (steps[1:] == steps.min()) & is_later & (is_back | (not is_timer)) & is_once
    if not is_back.any():
        return np.flatnonzero(is_start) + 1
    strides = np.diff(np.sort(steps))
    is_only_unsorted = strides.min() == strides.max() > 0
    # Where it happens all the time, several processes are writing the same steps.
    most = max(thresholds.MIN_HABIT_REPEATS, thresholds.HABIT_SHARE * len(steps))
    is_habit = (is_back & ~is_start).sum() >= most
    return ints([]) if is_only_unsorted or is_habit else np.flatnonzero(is_back | is_start) + 1


def _by_place(parts: Sequence[Part]) -> list[list[LaunchFiles]]:
    """The parts of each place. wandb's copy of the console is one with the `.wandb` beside it."""
    parts = [_without_preparation(p, p) if p.rows.format == wandb.NAME else p for p in parts]
    originals = {p.path.parent: p for p in parts if p.rows.format == wandb.NAME and not p.rows.is_excerpt}
    originals |= {part.path.parent.parent: part for part in parts if part.path.name == SUMMARY}
    folders = {part.path.parent for part in parts if part.rows.format == tensorboard.NAME}
    copies: defaultdict[Part, list[Part]] = defaultdict(list)
    places: defaultdict[Hashable, list[Part]] = defaultdict(list)
    for part in parts:
        is_copy = part.path.name == CONSOLE_COPY and part.path.parent.name == "files"
        if is_copy and (original := originals.get(part.path.parent.parent)):
            copies[original].append(_without_preparation(_if_counted_alike(part, original), original))
        elif part.rows.is_excerpt:  # It fills the cut lines of the text that was read just before it.
            copies[places[part.path][-1]].append(part)
        else:
            place, part = _under_its_own_name(part, folders)
            places[place].append(part)
    return [[LaunchFiles((part, *copies[part])) for part in own] for own in places.values()]


def _trainings_left_out(launch: LaunchFiles) -> Iterator[Problem]:
    """A script may train several times, as with several seeds, and wandb's history may hold only one."""
    history, *copies = launch.parts
    if len(copies) < 2 or history.rows.format != wandb.NAME or history.position:
        return
    own = (each for each in copies if each.path.name == CONSOLE_COPY and each.rows.framework)
    steps = [each.rows.series.steps for each in own if len(each.timed_rows) > 1]
    if (count := sum(each[0] == steps[0][0] for each in steps)) > 1:
        message = f"it holds {count:,} trainings, and only one is shown; give this file alone to see each"
        yield Problem(copies[0].held.source.shown_path, "several_trainings", 1, message, Severity.WARNING)


def _if_counted_alike(copy: Part, original: Part) -> Part:
    """Printed tables and counted lines keep no rows beside a history that may count something else."""
    history, own, stated = original.rows.series, copy.rows.series, copy.rows.framework
    if not stated:
        is_other = own.names != [ELAPSED] and len(history.steps) > 1
    else:
        is_other = framework_named(stated).logs.counts_env_steps and len(history.steps) > len(own.steps)
        is_other &= framework_of_keys(history.names).name != stated
    if not is_other:
        return copy
    return replace(copy, rows=msgspec.structs.replace(copy.rows, series=Series(), framework=None))


def _without_preparation(part: Part, record: Part) -> Part:
    """A bare bar that filled in a small part of wandb's `record` counted a data set or the like."""
    series = part.rows.series
    if part.rows.framework or len(series.columns) != 1 or not (clock := series.column(ELAPSED)):
        return part
    is_full = any(bar.done[-1] == bar.total for bar in part.held.read(PROGRESS, Progress))
    spans_s = (each.last_s - each.first_s for each in record.held.read(CLOCK_SPAN, ClockSpan))
    if not is_full or not clock.values.max() < thresholds.PREPARATION_SHARE * max(spans_s, default=0):
        return part
    return replace(part, rows=msgspec.structs.replace(part.rows, series=Series(), note=""))


def _under_its_own_name(part: Part, folders: set[Path]) -> tuple[Hashable, Part]:
    """TensorBoard's `add_scalars` writes each of its series to a subfolder, all under one tag."""
    series, folder = part.rows.series, part.path.parent
    if part.rows.format != tensorboard.NAME or len(series.columns) != 1:
        return part.place, part
    tag = series.columns[0].name
    if folder.name.startswith(tag.replace("/", "_") + "_"):  # This is how torch names the folder.
        place, name = folder.parent, folder.name
    else:  # tensorboardX nests it under the tag.
        place, name = Path(str(folder.parent).removesuffix(f"/{tag}")), f"{tag}/{folder.name}"
        if place == folder.parent:
            return part.place, part
    if place not in folders:
        return part.place, part
    column = msgspec.structs.replace(series.columns[0], name=printable(name))
    rows = msgspec.structs.replace(part.rows, series=msgspec.structs.replace(series, columns=[column]))
    return place, replace(part, rows=rows)


def _apart_s(one: LaunchFiles, other: LaunchFiles) -> float:
    """The time between two, which is negative where they overlap."""
    if not one.clock_s or not other.clock_s:
        return np.inf
    return max(one.clock_s[0], other.clock_s[0]) - min(one.clock_s[1], other.clock_s[1])


def _are_two_jobs(one: LaunchFiles, other: LaunchFiles) -> bool:
    """Jobs that share a folder may run at once. Unlike the ranks of one job, they log a step far apart."""
    here, there = _shared(one, other)
    if one.is_strided or not (one.timer_keys & other.timer_keys and len(here)):
        return False
    apart_s = np.median(np.abs(one.pace.times_s[here] - other.pace.times_s[there]))
    return bool(apart_s > np.median(one.pace.values[here]) + thresholds.WRITERS_SLACK_S)


def _of_one_place(pieces: list[LaunchFiles]) -> list[LaunchFiles]:
    """Files that were written at the same time are one launch. One with no timer joins the nearest."""
    leading = [each for each in pieces if each.timer_keys] or [e for e in pieces if len(e.pace.steps)]
    if len(pieces) == 1 or not leading:
        return [sum(pieces[1:], pieces[0])]
    launches, leaders = list[LaunchFiles](), set(leading)
    for piece in sorted(leading, key=lambda each: each.clock_s or (0, 0)):
        last = launches[-1] if launches else None
        is_other_chart = last and piece.main.rows.name and last.timer_keys.isdisjoint(piece.timer_keys)
        if (
            last
            and (
                (_apart_s(last, piece) < 0 and not _are_two_jobs(last, piece))
                or is_other_chart
                or _goes_on(last, piece)
            )
            and all(p.path != piece.main.path for p in last.parts)
        ):
            launches[-1] = last + piece
        else:
            launches.append(piece)
    for piece in (each for each in pieces if each not in leaders):
        at = min(range(len(launches))[::-1], key=lambda at: _apart_s(launches[at], piece))
        launches[at] = piece + launches[at]
    return launches


def _goes_on(old: LaunchFiles, new: LaunchFiles) -> bool:
    """Whether one process only opened a new event file, as Stable-Baselines3 does in each `learn`."""
    one, other = (_EVENT_FILE.search(part.path.name) for part in (old.parts[-1], new.parts[0]))
    if not (one and other and one[1] == other[1] and int(one[2]) < int(other[2])):
        return False
    return bool(new.parts[0].rows.series.steps.min() > old.parts[-1].rows.series.steps[-1:].max(initial=0))


def _shared(one: LaunchFiles, other: LaunchFiles) -> tuple[Ints, Ints]:
    if np.array_equal(one.pace.steps, other.pace.steps):
        return np.arange(len(one.pace.steps)), np.arange(len(one.pace.steps))
    _, here, there = np.intersect1d(one.pace.steps, other.pace.steps, True, True)
    return here, there


def _writers_apart_s(one: LaunchFiles, other: LaunchFiles) -> float | None:
    """Processes of one job write other timers of the same steps, within a step of each other."""
    if one.timer_keys & other.timer_keys:
        return None
    here, there = _shared(one, other)
    if not len(here):
        return None
    apart_s = float(np.median(np.abs(one.pace.times_s[here] - other.pace.times_s[there])))
    step_s = max(np.median(one.pace.values[here]), np.median(other.pace.values[there]))
    return apart_s if apart_s <= thresholds.WRITERS_STEPS * step_s + thresholds.WRITERS_SLACK_S else None


def _with_writers_joined(launches: list[LaunchFiles]) -> list[LaunchFiles]:
    found = [launch for launch in launches if not launch.clock_s]
    clocked = sorted((each for each in launches if each.clock_s), key=lambda each: each.clock_s or (0, 0))
    for siblings in grouped(
        clocked, lambda each: (each.main.path.parent.parent, each.framework.name)
    ).values():
        joined: list[LaunchFiles] = []
        for launch in siblings:
            recent = range(max(0, len(joined) - _NEIGHBOURS), len(joined))
            near = [(far, -at) for at in recent if (far := _writers_apart_s(joined[at], launch)) is not None]
            if near:
                joined[-min(near)[1]] += launch
            else:
                joined.append(launch)
        found += joined
    return found


def _is_same(one: LaunchFiles, other: LaunchFiles) -> bool:
    """Two forms of a launch agree on every step that both have. Copies of one form have the same steps."""
    here, there = _shared(one, other)
    if other.main.rows.is_unnumbered:
        here = there = np.arange(min(len(one.pace.steps), len(other.pace.steps)))
    if 0 < _apart_s(one, other) < np.inf and one.is_strided:  # Runs with one seed differ only in their times.
        return False
    is_new_form = not {part.trust for part in one.parts} >= {part.trust for part in other.parts}
    is_rotated = one.main.trust > other.main.trust and len(here) == len(other.pace.steps)
    is_rotated |= other.main.is_fallback
    if not (is_new_form or is_rotated or len(here) == len(one.pace.steps) == len(other.pace.steps)):
        return False
    if not len(here) or not agree(one.pace.values[here], other.pace.values[there], one.framework.logs).all():
        return False
    return not (one.is_strided and _ran_apart(one, other, one.pace.steps[here]))


def _ran_apart(one: LaunchFiles, other: LaunchFiles, steps: Ints) -> bool:
    """Whether two files of one form counted other times for the same steps."""
    series = one.merged[0], other.merged[0]
    elapsed_s = [each.at(column, steps) for each in series if (column := each.column(ELAPSED))]
    if len(elapsed_s) < 2 or one.main.rows.format != other.main.rows.format:
        return False
    apart_s = elapsed_s[0] - elapsed_s[1]
    if not (is_known := np.isfinite(apart_s)).any():
        return False
    slack_s = max(thresholds.STAMP_REACH_S, thresholds.SAME_CLOCK_SHARE * np.ptp(elapsed_s[0][is_known]))
    return bool(np.ptp(apart_s[is_known]) > slack_s)


def _buckets(launch: LaunchFiles) -> list[tuple[int, float]]:
    """Returns each row's step and value, so coarsely that another form's is at worst the next."""
    rules, values = launch.framework.logs, np.minimum(np.fmax(np.abs(launch.pace.values), 0), 1e12)
    if rules.printed_error:  # Its console may name no step.
        return [(0, each) for each in (np.log1p(values) // (2 * rules.printed_error)).tolist()]
    width_s = 2 * max(thresholds.ROUNDING_S, rules.precision_ns / 1e9)
    return list(zip(launch.pace.steps.tolist(), (values // width_s).tolist(), strict=True))


def _best_first(launch: LaunchFiles) -> tuple[object, ...]:
    main = launch.main
    return -main.trust, -len(launch.pace.steps) if main.is_fallback else 0, natural_order(str(main.path))


def _with_forms_joined(launches: list[LaunchFiles], problems: list[Problem]) -> list[LaunchFiles]:
    """Each launch once. An index of steps and their lengths spares comparing every pair."""
    if len(launches) < 2:
        return launches
    joined: list[LaunchFiles] = []
    by_step: list[dict[int, float]] = []  # It has the buckets of each, which rule most pairs out at once.
    indexes: defaultdict[str, dict[tuple[int, float], tuple[int, ...]]] = defaultdict(dict)
    for launch in sorted(launches, key=_best_first):
        index, buckets = indexes[launch.framework.name], _buckets(launch)
        probes = {0, len(buckets) // 2, len(buckets) - 1}
        alike = {
            at
            for row in probes
            for near in (-1, 0, 1)
            for at in index.get((buckets[row][0], buckets[row][1] + near), ())
        }
        own = [] if launch.framework.logs.printed_error else [buckets[row] for row in probes]
        alike = {
            at for at in alike if all(abs(by_step[at].get(step, value) - value) <= 1 for step, value in own)
        }
        same = [at for at in sorted(alike) if _is_same(joined[at], launch)]
        if not same:
            # Unlike lists, tuples of numbers cost the garbage collector nothing.
            index.update({key: (*index.get(key, ())[1 - _NEIGHBOURS :], len(joined)) for key in buckets})
            joined.append(launch)
            by_step.append(dict(buckets))
            continue
        at = max(same, key=lambda at: len(_shared(joined[at], launch)[0]))
        original, path = joined[at].main.held.source.shown_path, launch.main.held.source.shown_path
        message = f"the same steps as {original}, which is used where it has them"
        if not launch.is_strided:  # Those frameworks always leave several forms.
            problems.append(Problem(path, "duplicate", 1, message, Severity.NOTE))
        joined[at] = launch + joined[at]
    return joined
