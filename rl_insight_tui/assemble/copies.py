"""An export that is loaded beside what it was made from, or beside a fuller export, is only a copy."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from rl_insight_tui.assemble.actor_phases import actor_ranges
from rl_insight_tui.assemble.logs.runs import logged_runs
from rl_insight_tui.assemble.ranks import own_rank
from rl_insight_tui.assemble.thresholds import MAX_CLOCK_ERROR_NS
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import plural, printable
from rl_insight_tui.formats.logs.phase_table import NAME as PHASE_TABLE
from rl_insight_tui.frameworks.registry import known_stage
from rl_insight_tui.frameworks.timers import ATTACHMENT as TIMERS, TimerLog
from rl_insight_tui.loader.capture import Attachments, Capture
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions


@dataclass
class _Holdings:
    """What one export holds, or all the other files together."""

    captures: list[Capture] = field(default_factory=list)
    attachments: list[Attachments] = field(default_factory=list)


def _export_of(source: Source) -> Path | None:
    """What an export holds of another file has a path under the export's own."""
    return source.files[0] if source.files and source.files[0] in source.path.parents else None


def without_copies(loaded: Loaded, options: LoadOptions) -> Loaded:
    loaded = _without_phase_tables(loaded)
    exports: defaultdict[Path, _Holdings] = defaultdict(_Holdings)
    kept = _Holdings()
    for capture in loaded.captures:
        is_exported = capture.digest.identity.export_origin is not None
        (exports[capture.source.files[0]] if is_exported else kept).captures.append(capture)
    for each in loaded.attachments:
        (exports[path] if (path := _export_of(each.source)) else kept).attachments.append(each)
    if len(exports) + bool(kept.captures or kept.attachments) < 2:
        return loaded

    problems, copies = [], set[str]()
    for path, export in sorted(exports.items(), key=lambda item: (-_size(item[1]), item[0])):
        shown = printable(str(path))
        traced = [capture for capture in export.captures if not capture.digest.reconstructed]
        originals = _originals(traced, kept.captures)
        loose = _not_held(export.attachments, kept.attachments, options)
        if originals or len(loose) < len(export.attachments):
            original = next(iter(originals.values())).path if originals else "files that are loaded too"
            message, severity = f"an export of the same run as {original}, and passed over", Severity.NOTE
            # Its phases and steps hold only for all its captures together, so none is taken alone.
            if originals and not loaded.filtered_out and (more := len(traced) - len(originals)):
                message += f", though only it has {plural(more, 'capture')}; name it alone to see them"
                severity = Severity.WARNING
            problems.append(Problem(shown, "duplicate", 1, message, severity))
            copies |= {shown} if originals or not traced else set()
        sources = {each.source for each in loose}
        passed_over = {each.source for each in export.attachments} - sources
        kept.attachments += loose
        kept.captures += [
            capture
            for capture in export.captures
            if (capture.source not in passed_over if capture.digest.reconstructed else not originals)
        ]
    # A copy repeats the problems of its run.
    problems += [
        p for p in loaded.problems if p.path not in copies or not p.message.startswith("before the export")
    ]
    return replace(loaded, captures=kept.captures, attachments=kept.attachments, problems=problems)


def _without_phase_tables(loaded: Loaded) -> Loaded:
    """A table of phases is a copy if the traces beside it are of the same time and have its names."""
    tables: defaultdict[str, list[Capture]] = defaultdict(list)
    traced = []
    for capture in loaded.captures:
        if capture.digest.format == PHASE_TABLE and not capture.digest.identity.export_origin:
            tables[capture.path].append(capture)
        elif capture.digest.format != PHASE_TABLE and not capture.digest.reconstructed:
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
            *(Problem(path, "duplicate", 1, message, Severity.NOTE) for path in copies),
        ],
    )


def _size(export: _Holdings) -> int:
    events = sum(capture.digest.events for capture in export.captures)
    return events + sum(len(_contents(each)) for each in export.attachments)


def _originals(exported: list[Capture], others: list[Capture]) -> dict[Capture, Capture]:
    def process(capture: Capture) -> object:
        return capture.digest.format, capture.pid, capture.facts.replica

    by_process, found = grouped(others, process), {}
    for capture in exported:
        alike = by_process.get(process(capture), ())
        if original := next((other for other in alike if _is_same(capture, other)), None):
            found[capture] = original
    return found


def _is_same(exported: Capture, other: Capture) -> bool:
    """One process records one capture at a time. An export keeps the times of the file's own clock."""
    one, two = exported.digest, other.digest
    shared_ns = min(one.end_ns, two.end_ns) - max(one.start_ns, two.start_ns)
    if shared_ns < min(one.end_ns - one.start_ns, two.end_ns - two.start_ns, 1):
        return False
    stated: list[tuple[object, object]] = [
        (exported.host, other.host),
        (one.identity.lane, two.identity.lane),
    ]
    if other.facts.replica is None:  # an engine's file has only its local rank
        stated.append((one.identity.rank, own_rank(other)))
    return abs(exported.offset_ns - other.offset_ns) < MAX_CLOCK_ERROR_NS and all(
        None in pair or pair[0] == pair[1] for pair in stated
    )


def _not_held(
    exported: list[Attachments], others: list[Attachments], options: LoadOptions
) -> list[Attachments]:
    """An export adds kinds of its own, so only those that the others have are compared."""
    known = {part for each in others for part in _contents(each)} if exported else set()
    if any(TIMERS in each.blocks for each in exported):  # a log has timers only once its files are merged
        logs = (run.read[0] for run in logged_runs(others, options.timer_phases, []))
        known.update(part for log in logs if log for part in _steps(log.timers))
    kinds = {part[0] for part in known}
    compared = ({part for part in _contents(each) if part[0] in kinds} for each in exported)
    return [each for each, parts in zip(exported, compared, strict=True) if not parts or not parts <= known]


def _steps(log: TimerLog) -> list[tuple[object, ...]]:
    return [(TIMERS, *row) for row in zip(log.steps, log.whole.spent.tolist(), strict=True)]


def _contents(attachments: Attachments) -> list[tuple[object, ...]]:
    """Its smallest parts, which a filter keeps or drops whole: a log's steps, or another file's values."""
    if TIMERS in attachments.blocks:
        return [part for log in attachments.read(TIMERS, TimerLog) for part in _steps(log)]
    return [
        (kind, msgspec.msgpack.encode(value, order="sorted"))
        for kind in attachments.blocks
        for value in attachments.read(kind, object)
    ]
