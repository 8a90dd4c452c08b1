"""Turns what was loaded into the run that every command shows: assembled, on one clock, with its logs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rl_insight_tui.analysis.collectives.clocks import estimate_clocks, may_be_off
from rl_insight_tui.analysis.experts.dumps import dump_folders, has_experts
from rl_insight_tui.assemble.build import assemble, with_filters
from rl_insight_tui.assemble.copies import without_copies
from rl_insight_tui.assemble.coverage import holes
from rl_insight_tui.assemble.logs.joining import with_logs
from rl_insight_tui.assemble.logs.lane import log_run
from rl_insight_tui.assemble.logs.reading import read_logs, without_timers
from rl_insight_tui.assemble.missing import missing_data
from rl_insight_tui.assemble.reconcile import reconcile, with_sleeping_replicas
from rl_insight_tui.assemble.runs import choose_run
from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.model import MeasuredClock
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.discovery.walk import STDIN, natural_order
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run

_PIPE_FOLDERS = ("/dev/fd", "/proc/self/fd")  # where a shell puts `<(command)`


def run_name(paths: Sequence[Path]) -> str:
    if not (paths := [path for path in paths if path != STDIN]):
        return "stdin"
    if not (paths := [path for path in paths if str(path.parent) not in _PIPE_FOLDERS]):
        return "pipe"
    path = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))
    return printable(f"{path.parent.name}/{path.name}" if path.name == "profile" else path.name or str(path))


def build_run(name: str, loaded: Loaded, options: LoadOptions) -> Run:
    loaded = with_sleeping_replicas(without_copies(loaded, options))
    captures, problems = reconcile([c for c in loaded.captures if not c.digest.reconstructed])
    chosen = choose_run(captures, options.run)
    if others := {capture.path for capture in captures} - {capture.path for capture in chosen.captures}:
        loaded = replace(loaded, problems=[each for each in loaded.problems if each.path not in others])
    captures, problems = chosen.captures, problems + chosen.problems
    logs = read_logs(loaded, problems, options)[-1:]
    # A log is on no real clock, so it gets a lane only where nothing else does.
    if captures:
        run, whole = _aligned(name, loaded, options, captures, problems + without_timers(loaded))
    else:
        run = whole = log_run(name, loaded, options, logs, problems)
    run = with_logs(run, whole, logs, options)
    problems = sorted(
        [*run.problems, *holes(run, options), *missing_data(run)],
        key=lambda problem: (
            -list(Severity).index(problem.severity),
            natural_order(problem.path),
            problem.kind,
        ),
    )
    return run.noting(problems=tuple(problems), is_one_run=chosen.is_one_run)


def require_data(run: Run, options: LoadOptions, loaded: Loaded, takes_dumps: bool = False) -> None:
    """Says why a run has nothing to show. Expert dumps have no lanes, so only some commands take them."""
    if run.lanes or (takes_dumps and any(folder.passes(options) for folder in dump_folders(run))):
        return
    if has_experts(run) and not takes_dumps:
        message = f"{run.name} holds only expert dumps, which have no times; `experts` shows them"
        raise InputError("only_experts", message)
    if options.filters and (loaded.captures or loaded.attachments or loaded.filtered_out):
        raise InputError("no_match", f"nothing in {run.name} matches the filters; `info` lists what it holds")
    raise InputError("nothing_readable", f"no readable profile was found in {run.name}")


def _aligned(
    name: str, loaded: Loaded, options: LoadOptions, captures: list[Capture], problems: list[Problem]
) -> tuple[Run, Run]:
    """The run on the clocks that the options ask for, and the same without its filters."""
    # Filters would leave fewer collectives to measure by.
    unfiltered = replace(options, ranks=None, steps=None, phases=None)
    whole = assemble(name, loaded, unfiltered, captures, problems)
    clocks = estimate_clocks(whole) if may_be_off(whole) else []
    measured: dict[Capture, MeasuredClock] = {}
    shifts_ns: dict[Capture, int] = {}
    for clock in clocks:
        corrects = options.align and clock.is_off
        for capture in (capture for label in clock.lanes for capture in whole.lane(label).captures):
            measured[capture] = MeasuredClock(clock.reference, clock.offset_ns, clock.error_ns, corrects)
            origin = capture.digest.identity.export_origin
            was_corrected = bool(origin and origin.clock and origin.clock.corrected)
            shifts_ns[capture] = (was_corrected - corrects) * clock.offset_ns
    if any(shifts_ns.values()):
        moved = {c: replace(c, offset_ns=c.offset_ns + shifts_ns.get(c, 0)) for c in captures}
        captures = sorted(moved.values(), key=lambda capture: capture.start_ns)
        measured = {moved[capture]: clock for capture, clock in measured.items()}
        whole = _with_clocks(assemble(name, loaded, unfiltered, captures, problems), measured)
    elif options.filters and measured:
        whole = _with_clocks(whole, measured)
    corrected = [
        f"The clock of {clock.host or clock.lanes[0]} was {clock.describe()}, and was corrected. "
        "--no-align shows it as recorded."
        for clock in clocks
        if options.align and clock.is_off
    ]
    whole = whole.noting(inferences=(*whole.inferences, *corrected))
    return (with_filters(whole, options) if options.filters else whole), whole


def _with_clocks(run: Run, measured: dict[Capture, MeasuredClock]) -> Run:
    lanes = (replace(lane, clock=measured.get(lane.captures[0])) for lane in run.lanes)
    return replace(run, lanes=tuple(lanes))
