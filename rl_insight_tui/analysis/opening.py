"""Turns what was loaded into the run that every command shows: assembled, on one clock, with its logs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rl_insight_tui.analysis.collectives.clocks import corrections_ns, estimate_clocks
from rl_insight_tui.analysis.experts.dumps import dump_folders, has_experts
from rl_insight_tui.assemble.build import assemble
from rl_insight_tui.assemble.coverage import holes
from rl_insight_tui.assemble.log_steps import with_logs
from rl_insight_tui.assemble.logs import read_logs, reconstructed_captures, without_timers
from rl_insight_tui.assemble.reconcile import reconcile
from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.loader.capture import Capture
from rl_insight_tui.loader.discovery.walk import STDIN, natural_order
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run


def run_name(paths: Sequence[Path]) -> str:
    if not (paths := [path for path in paths if path != STDIN]):
        return "stdin"
    path = Path(os.path.commonpath([os.path.abspath(path) for path in paths]))
    return printable(f"{path.parent.name}/{path.name}" if path.name == "profile" else path.name or str(path))


def build_run(name: str, loaded: Loaded, options: LoadOptions) -> Run:
    captures, problems = reconcile([c for c in loaded.captures if not c.digest.reconstructed])
    logs = read_logs(loaded, problems)
    # A log is on no real clock, so it gets a lane only where nothing else does.
    if captures:
        problems += without_timers(loaded)
    else:
        captures = reconstructed_captures(loaded, logs)
    run = whole = _aligned(name, loaded, options, captures, problems)
    if options.filters and any(
        not log.framework.numbers_steps_alike for log in logs
    ):  # paired by all their steps
        whole = assemble(name, loaded, replace(options, ranks=None, steps=None, phases=None), captures, [])
    run = with_logs(run, whole, logs, options)
    problems = sorted(
        [*run.problems, *holes(run, options)],
        key=lambda problem: (
            -list(Severity).index(problem.severity),
            natural_order(problem.path),
            problem.kind,
        ),
    )
    return run if tuple(problems) == run.problems else replace(run, problems=tuple(problems))


def require_data(run: Run, options: LoadOptions, loaded: Loaded, takes_dumps: bool = False) -> None:
    """Says why a run has nothing to show. Expert dumps have no lanes, so only some commands take them."""
    if run.lanes or (takes_dumps and any(folder.passes(options) for folder in dump_folders(run))):
        return
    if has_experts(run) and not takes_dumps:
        message = f"{run.name} holds only expert dumps, which have no times; `experts` shows them"
        raise InputError("only_experts", message)
    if options.filters and (loaded.captures or loaded.filtered_out or has_experts(run)):
        raise InputError("no_match", f"nothing in {run.name} matches the filters; `info` lists what it holds")
    raise InputError("nothing_readable", f"no readable profile was found in {run.name}")


def _aligned(
    name: str, loaded: Loaded, options: LoadOptions, captures: list[Capture], problems: list[Problem]
) -> Run:
    if not options.align:
        return assemble(name, loaded, options, captures, problems)
    # Filters would leave fewer collectives to measure by.
    whole = assemble(name, loaded, replace(options, ranks=None, steps=None, phases=None), captures, [])
    clocks = estimate_clocks(whole)
    offsets_ns = corrections_ns(clocks)
    shifted = [
        replace(capture, offset_ns=capture.offset_ns - offsets_ns.get(lane.label, 0))
        for lane in whole.lanes
        for capture in lane.captures
    ]
    run = assemble(name, loaded, options, sorted(shifted, key=lambda capture: capture.start_ns), problems)
    done = [
        f"--align corrected {c.host or c.lanes[0]}, which was {c.describe()}." for c in clocks if c.is_off
    ]
    nothing = "--align changed nothing: no collectives show a host's clock to be off."
    return replace(run, inferences=(*run.inferences, *(done or [nothing])))
