"""Loads a command's run, with progress and problems on stderr."""

import argparse
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.base.text import plural
from rl_insight_tui.cli.arguments import DONE, GATE_FAILED, load_options

if TYPE_CHECKING:
    from rich.progress import Progress

    from rl_insight_tui.loader.discovery.survey import SourceVersion
    from rl_insight_tui.loader.load import Loaded
    from rl_insight_tui.store.run import Run

_NEEDED_NEXT = ("rl_insight_tui.analysis.opening", "rl_insight_tui.report.triage")
_NOTES_NAMED_PER_KIND = 3


def load(
    args: argparse.Namespace,
    paths: Sequence[Path] | None = None,
    needed_next: Sequence[str] = (),
    is_list: bool = False,
) -> "Loaded":
    """Loads a command's paths. The modules `needed_next` are imported while the workers start and parse."""
    from rl_insight_tui.loader.load import load_captures

    importer = threading.Thread(target=lambda: list(map(import_module, needed_next)))
    with _progress_bar() as show_progress:

        def on_progress(loaded: "Loaded") -> None:
            if not loaded.to_index:
                return
            show_progress(loaded)
            if not loaded.indexed:
                importer.start()
                if loaded.long_file and sys.stderr.isatty():
                    threading.Thread(target=_print_early_ending, args=[loaded.long_file], daemon=True).start()

        try:
            return load_captures(paths or args.paths, load_options(args), on_progress, is_list=is_list)
        finally:  # After a signal, an import that went on into the shutdown would fail with a traceback.
            if importer.ident:
                importer.join()


def _print_early_ending(found: "SourceVersion") -> None:
    from rl_insight_tui.analysis.job.early import early_ending

    if text := early_ending(found):
        print(text, file=sys.stderr)


def open_run(
    args: argparse.Namespace,
    paths: Sequence[Path] | None = None,
    report: bool = True,
    takes_dumps: bool = False,
    needs_steps: bool = True,
) -> "Run":
    loaded = load(args, paths, _NEEDED_NEXT)
    from rl_insight_tui.analysis.opening import build_run, require_data, run_name

    run = build_run(run_name(paths or args.paths), loaded, load_options(args))
    if report or not run.drawn_lanes:
        report_problems(run.problems)
    require_data(run, load_options(args), loaded, takes_dumps, needs_steps)
    return run


def exit_status(args: argparse.Namespace, problems: Sequence[Problem]) -> int:
    lost = any(problem.severity is Severity.LOSS for problem in problems)
    return GATE_FAILED if args.strict and lost else DONE


def report_problems(problems: Sequence[Problem]) -> None:
    """Names every loss and warning. Notes come by the hundred, so `info` has their full list."""
    ordered = sorted(problems, key=lambda problem: (list(Severity).index(problem.severity), problem.kind))
    for (severity, _), group in groupby(ordered, lambda problem: (problem.severity, problem.kind)):
        alike = list(group)
        shown = alike[:_NOTES_NAMED_PER_KIND] if severity is Severity.NOTE else alike
        for problem in shown:
            print(problem.line(), file=sys.stderr)
        if len(alike) > len(shown):
            print(
                f"note: {plural(len(alike) - len(shown), 'more path')} like that; `info` lists them",
                file=sys.stderr,
            )


@contextmanager
def _progress_bar() -> Iterator[Callable[["Loaded"], None]]:
    """Appears only on a terminal, and only once there is something to index."""
    with ExitStack() as stack:
        bars: list[Progress] = []

        def on_progress(loaded: "Loaded") -> None:
            if not sys.stderr.isatty():
                return
            if not bars:
                from rich.console import Console
                from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

                columns = ("Indexing", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
                bars.append(
                    stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
                )
                bars[0].add_task("", total=loaded.to_index)
            bars[0].update(bars[0].task_ids[0], completed=loaded.indexed)

        yield on_progress
