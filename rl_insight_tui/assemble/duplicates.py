"""The one search for inputs that were given twice: copies, cut copies, other forms, exports and tables.

The best form of each recording is kept. Logs that repeat each other are joined in `logs/launches.py`.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import msgspec

from rl_insight_tui.assemble.actor_phases import actor_ranges
from rl_insight_tui.assemble.logs.runs import logged_runs
from rl_insight_tui.assemble.ranks import own_rank
from rl_insight_tui.assemble.thresholds import MAX_CLOCK_ERROR_NS
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import plural, printable
from rl_insight_tui.formats.logs.phase_table import NAME as PHASE_TABLE
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.frameworks.timers import ATTACHMENT as TIMERS, TimerLog
from rl_insight_tui.loader.capture import Attachments, Capture
from rl_insight_tui.loader.discovery.walk import natural_order
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions


class _Recordings:
    """The captures that are kept so far, and the search for the one that another capture repeats."""

    def __init__(self) -> None:
        self.captures: list[Capture] = []
        self._by_events: defaultdict[object, list[Capture]] = defaultdict(list)
        self._by_process: defaultdict[object, list[Capture]] = defaultdict(list)
        self._formats: set[str] = set()

    def add(self, capture: Capture) -> None:
        self.captures.append(capture)
        self._by_events[_events(capture)].append(capture)
        for pid in {capture.pid, capture.summary.identity.pid}:  # Its name and its events may give two.
            self._by_process[_profiler(capture), pid].append(capture)
        self._formats.add(capture.summary.format)

    def original_of(self, capture: Capture) -> Capture | None:
        summary = capture.summary
        alike = self._by_process.get((_profiler(capture), summary.identity.pid), ())
        if summary.identity.export_origin:
            return next((other for other in alike if _is_export_of(capture, other)), None)
        found = (other for other in self._by_events.get(_events(capture), ()) if _names_agree(capture, other))
        # Among whole files of one format only equal events make a copy, which spares comparing their times.
        if (copied := next(found, None)) or not (summary.partial or self._formats - {summary.format}):
            return copied
        return next((other for other in alike if _is_other_form(capture, other)), None)


class _Export(msgspec.Struct):
    captures: list[Capture] = []
    attachments: list[Attachments] = []


def without_duplicates(loaded: Loaded, options: LoadOptions) -> Loaded:
    """Returns what was loaded, with each recording once and the captures in order of start."""
    loaded = _without_phase_tables(loaded)
    exports: defaultdict[Path, _Export] = defaultdict(_Export)
    kept, attachments, problems = _Recordings(), list[Attachments](), list(loaded.problems)
    for each in loaded.attachments:
        files = each.source.files  # What an export holds of another file has a path under the export's own.
        is_exported = files and files[0] != each.source.path and files[0] in each.source.path.parents
        (exports[files[0]].attachments if is_exported else attachments).append(each)
    for capture in loaded.captures:
        if capture.summary.identity.export_origin:
            exports[capture.source.files[0]].captures.append(capture)
    for capture in sorted(
        (c for c in loaded.captures if not c.summary.identity.export_origin), key=_preference
    ):
        if not (original := kept.original_of(capture)):
            kept.add(capture)
        elif _events(capture) == _events(original):
            problems.append(_duplicate(capture.path, f"a copy of {original.path}"))
        else:
            message = f"the same recording as {original.path}, which is used instead"
            problems.append(_duplicate(capture.path, message))
    for path in (
        sorted(exports, key=lambda path: (-_size(exports[path]), path)) if len(exports) > 1 else exports
    ):
        export, shown = exports[path], printable(str(path))
        traced = [capture for capture in export.captures if not capture.summary.reconstructed]
        originals = list(filter(None, map(kept.original_of, traced)))
        loose = _not_held(export.attachments, attachments, options)
        if originals or len(loose) < len(export.attachments):
            if originals or not traced:  # It repeats the problems of its run.
                problems = [each for each in problems if not (each.is_inherited and each.path == shown)]
            only_there = 0 if loaded.filtered_out or not originals else len(traced) - len(originals)
            problems.append(_exported_twice(shown, originals, only_there))
        attachments += loose
        passed_over = {each.source for each in export.attachments} - {each.source for each in loose}
        # Its phases and steps hold only for all its captures together, so none is taken alone.
        for capture in export.captures:
            if capture.source not in passed_over if capture.summary.reconstructed else not originals:
                kept.add(capture)
    place = {capture: at for at, capture in enumerate(loaded.captures)}
    captures = sorted(kept.captures, key=lambda c: (c.start_ns, natural_order(c.path), place[c]))
    return replace(loaded, captures=captures, attachments=attachments, problems=list(dict.fromkeys(problems)))


def _duplicate(path: str, message: str, severity: Severity = Severity.NOTE) -> Problem:
    return Problem(path, "duplicate", 1, message, severity)


def _exported_twice(path: str, originals: list[Capture], only_there: int) -> Problem:
    original = originals[0].path if originals else "files that are loaded too"
    message = f"an export of the same run as {original}, and passed over"
    if not only_there:
        return _duplicate(path, message)
    message += f", though only it has {plural(only_there, 'capture')}; name it alone to see them"
    return _duplicate(path, message, Severity.WARNING)


def _preference(capture: Capture) -> tuple[object, ...]:
    """Returns the key that ranks copies.

    Whole files come first, then a database before its text, and then the path that says the most.
    """
    summary = capture.summary
    form = summary.partial, summary.format, -summary.events
    return *form, _named(capture).count(None), len(capture.path), natural_order(capture.path)


def _events(capture: Capture) -> object:
    summary, who = capture.summary, capture.summary.identity
    return summary.fingerprint, summary.events, capture.start_ns, who.rank, who.pid, who.host, who.lane


def _profiler(capture: Capture) -> str:
    """Returns what the formats of one recording share, such as `ascend` in `ascend-db`."""
    return capture.summary.format.split("-")[0]


def _named(capture: Capture) -> tuple[object, ...]:
    facts = capture.facts
    place = facts.rank, facts.local_rank, facts.replica, facts.engine_copy
    return *place, facts.worker, facts.stage, facts.step


def _agree(*pairs: tuple[object, object]) -> bool:
    """Whether the two of each pair are equal, where both are known."""
    return all(one is None or other is None or one == other for one, other in pairs)


def _names_agree(one: Capture, other: Capture) -> bool:
    return _agree(*zip(_named(one), _named(other), strict=True))


def _is_other_form(capture: Capture, better: Capture) -> bool:
    """Whether a capture is a text export beside its database, or a cut copy beside the whole file."""
    one, other = capture.summary, better.summary
    if one.format == other.format and not one.partial:
        return False
    shared_ns = min(capture.end_ns, better.end_ns) - max(capture.start_ns, better.start_ns)
    if 2 * shared_ns < min(one.end_ns - one.start_ns, other.end_ns - other.start_ns):
        return False
    stated = ((one.identity.rank, other.identity.rank), (one.identity.host, other.identity.host))
    if not (_names_agree(capture, better) and _agree(*stated)):
        return False
    if one.format != other.format:
        return one.identity.pid is not None and one.identity.pid == other.identity.pid
    # Process ids repeat between hosts, so a cut copy must also share its original's name or first events.
    return capture.path.rpartition(".json")[0] == better.path.rpartition(".json")[0] != "" or (
        one.opening == other.opening and one.identity.pid is not None and one.identity.rank is not None
    )


def _is_export_of(exported: Capture, other: Capture) -> bool:
    """Whether an exported capture is a copy of another.

    One process records one capture at a time. An export keeps the times of the file's own clock.
    """
    one, two = exported.summary, other.summary
    shared_ns = min(one.end_ns, two.end_ns) - max(one.start_ns, two.start_ns)
    if shared_ns < min(one.end_ns - one.start_ns, two.end_ns - two.start_ns, 1):
        return False
    if (
        exported.facts.replica != other.facts.replica
        or abs(exported.offset_ns - other.offset_ns) >= MAX_CLOCK_ERROR_NS
    ):
        return False
    rank = (
        own_rank(other) if other.facts.replica is None else None
    )  # An engine's file has only its local rank.
    return _agree(
        (exported.host, other.host), (one.identity.lane, two.identity.lane), (one.identity.rank, rank)
    )


def _without_phase_tables(loaded: Loaded) -> Loaded:
    """Drops each table of phases that is a copy.

    It is one if the traces beside it are of the same time and have its names.
    """
    tables: defaultdict[str, list[Capture]] = defaultdict(list)
    traced = []
    for capture in loaded.captures:
        if capture.summary.format == PHASE_TABLE and not capture.summary.identity.export_origin:
            tables[capture.path].append(capture)
        elif capture.summary.format != PHASE_TABLE and not capture.summary.reconstructed:
            traced.append(capture)
    if not tables or not traced:
        return loaded
    names = {
        name
        for c in traced
        for name in (c.facts.stage, *c.ranges.names, *(r.name for r in c.ranges.recorded))
    }
    names |= {each.name for own in actor_ranges(traced).values() for each in own}
    names |= {known_stage(name) for name in names if name}
    has_stages = any(known_stage(name) for name in names if name)
    first_ns, last_ns = min(c.start_ns for c in traced), max(c.end_ns for c in traced)
    copies = {
        path
        for path, own in tables.items()
        if all(
            each.name in names or (has_stages and known_stage(each.name or ""))
            for capture in own
            for each in capture.ranges.recorded
        )
        and any(
            2 * (min(c.end_ns, last_ns) - max(c.start_ns, first_ns))
            > min(c.end_ns - c.start_ns, last_ns - first_ns)
            for c in own
        )
    }
    message = "a table of the phases that the traces beside it hold, and passed over"
    return replace(
        loaded,
        captures=[capture for capture in loaded.captures if capture.path not in copies],
        problems=[
            *loaded.problems,
            *(_duplicate(path, message) for path in copies),
        ],
    )


def _size(export: _Export) -> int:
    events = sum(capture.summary.events for capture in export.captures)
    return events + sum(len(_contents(each)) for each in export.attachments)


def _not_held(
    exported: list[Attachments], others: list[Attachments], options: LoadOptions
) -> list[Attachments]:
    """Returns the exported attachments that no other file holds.

    An export adds kinds of its own, so only those that the others have are compared.
    """
    if not exported or not others:
        return exported
    known = {part for each in others for part in _contents(each)}
    if any(TIMERS in each.blocks for each in exported):  # a log has timers only once its files are merged
        logs = (run.read[0] for run in logged_runs(others, options.timer_phases, []))
        known.update(part for log in logs if log for part in _steps(log.timers))
    kinds = {part[0] for part in known}
    compared = ({part for part in _contents(each) if part[0] in kinds} for each in exported)
    return [each for each, parts in zip(exported, compared, strict=True) if not parts or not parts <= known]


def _steps(log: TimerLog) -> list[tuple[object, ...]]:
    return [(TIMERS, *row) for row in zip(log.steps, log.whole.spent.tolist(), strict=True)]


def _contents(attachments: Attachments) -> list[tuple[object, ...]]:
    """Returns the smallest parts that a filter keeps or drops whole: a log's steps, or a file's values."""
    if TIMERS in attachments.blocks:
        return [part for log in attachments.read(TIMERS, TimerLog) for part in _steps(log)]
    return [
        (kind, msgspec.msgpack.encode(value, order="sorted"))
        for kind in attachments.blocks
        for value in attachments.read(kind, object)
    ]
