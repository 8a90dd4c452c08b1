"""The default command: the explorer on a terminal, and the triage report when piped."""

import argparse
import gc
import os
import sys
import traceback
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from rl_insight_tui.base.bookmark import Bookmark
from rl_insight_tui.base.config import load_config
from rl_insight_tui.base.machine import return_freed_memory
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.cli import triage
from rl_insight_tui.cli.arguments import DONE, Command, add_paths, load_options, same_run_command

if TYPE_CHECKING:
    from rl_insight_tui.analysis.compare.sides import Side
    from rl_insight_tui.analysis.live import LiveLoad
    from rl_insight_tui.app.explorer import Explorer
    from rl_insight_tui.app.runs.screen import Choice, RunsApp
    from rl_insight_tui.findings.listing import Listing
    from rl_insight_tui.store.run import Run

_OBJECTS_BETWEEN_COLLECTIONS = 5000  # more than a frame makes and frees again
_WORKER_NICENESS = 10
_HEAD_START_S = 0.6  # Thousands of files are found in this time.
_CHOICE_WAIT_S = 0.4  # It is about what opening the explorer, only to leave it for the list, would cost.
_SWITCH_INTERVAL_S = 0.0005  # a frame takes the interpreter's lock many times, and waits this long for each


def _bookmark(text: str) -> Bookmark:
    try:
        return Bookmark.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(
            f"expected a view as the explorer's Y key gives it: {error!a}"
        ) from None


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument(
        "--follow", action="store_true", help="keep reading while training runs; piped, print each new step"
    )
    parser.add_argument(
        "--exit-at-end",
        action="store_true",
        help="follow as lines, and exit when the job finishes (0), fails (4), stalls (5) or is stopped (6)",
    )
    parser.add_argument("--ascii", action="store_true", help="draw in ASCII (the default outside UTF-8)")
    parser.add_argument("--view", type=_bookmark, help="reopen a view, as the Y key gives it")


def _find_keyboard(args: argparse.Namespace) -> bool:
    """Where `-` takes up standard input, that is read to its end, and the terminal takes its place."""
    if sys.stdin.isatty():
        return True
    if args.follow or "-" not in map(str, args.paths):
        return False
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return False
    import shutil
    import tempfile

    piped = tempfile.TemporaryFile("w+")  # noqa: SIM115  (the loader reads it, as standard input)
    shutil.copyfileobj(sys.stdin.buffer, piped.buffer)
    piped.seek(0)
    os.dup2(terminal, sys.stdin.fileno())
    os.close(terminal)
    sys.stdin = piped  # Textual reads the descriptor
    return True


def _only_ascii(args: argparse.Namespace) -> bool:
    from rl_insight_tui.render.theme import terminal_is_utf8

    return getattr(args, "ascii", False) or not terminal_is_utf8()


def _write_report(shown: "Run | tuple[Side, Side]", file: BinaryIO) -> None:
    from rl_insight_tui.export.html.page import write_page
    from rl_insight_tui.report.diff import Comparison, diff_report
    from rl_insight_tui.report.subject import Subject
    from rl_insight_tui.report.triage import run_report

    if isinstance(shown, tuple):
        write_page(diff_report(Comparison(*shown, is_shared=True, is_full=True)), file)
    else:
        write_page(run_report(Subject(shown, is_shared=True, is_full=True)), file)


def _show(app: "Explorer") -> None:
    app.write_report = _write_report
    _run_app(app)
    if app.shared_command:
        print(app.shared_command)


def _run_app(app: "Explorer | RunsApp") -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.freeze()  # or a full collection over all that was imported would hold up a frame
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    app.run()
    for fault in {repr(each): each for each in app.session.jobs.faults}.values():
        frame = traceback.extract_tb(fault.__traceback__)[-1]
        where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        print(
            printable(f"warning: a pane of the explorer failed at {where}: {fault!r}")[:400], file=sys.stderr
        )


def explore_diff(args: argparse.Namespace, before: "Side", after: "Side") -> int:
    from rl_insight_tui.analysis.live import LiveLoad
    from rl_insight_tui.app.explorer import Explorer

    load = LiveLoad([], before.run.options)
    app = Explorer(load, load_config(), only_ascii=_only_ascii(args), sides=(before, after))
    _show(app)
    return app.return_code or DONE


def _explorer_of(args: argparse.Namespace, load: "LiveLoad", choice: "Choice") -> "Explorer":
    """Nothing is loaded again, since the list has it all."""
    from rl_insight_tui.analysis.live import LiveLoad, LoadState
    from rl_insight_tui.app.explorer import Explorer

    own, shown = LiveLoad(load.paths, replace(load.options, run=choice.number)), choice.shown
    if isinstance(shown, tuple):
        return Explorer(own, load_config(), only_ascii=_only_ascii(args), sides=shown)
    own.state = LoadState(load.state.loaded, shown, finished=True)
    command = same_run_command(argparse.Namespace(**vars(args) | {"run_number": choice.number}))
    return Explorer(own, load_config(), only_ascii=_only_ascii(args), command=command)


def _choose(args: argparse.Namespace, load: "LiveLoad", listing: "Listing") -> int | None:
    """Shows the list of runs and what is chosen from it, in turn. None if only one run is left to show."""
    from rl_insight_tui.analysis.opening import run_name
    from rl_insight_tui.app.runs.screen import RunsApp
    from rl_insight_tui.app.runs.state import ListState
    from rl_insight_tui.cli import loading, runs

    state = ListState(listing, run_name(args.paths))
    while True:
        _run_app(chooser := RunsApp(load, state, load_config(), _only_ascii(args)))
        if not chooser.return_value:
            break
        explorer = _explorer_of(args, load, chooser.return_value)
        explorer.is_from_list = True
        _show(explorer)
        if not explorer.goes_back:
            break
    if load.error:
        raise load.error
    if load.state.finished and not load.state.runs:
        return None
    if load.state.finished and load.state.runs and not load.state.runs.found:
        raise runs.no_runs(args, load.state.runs)
    problems = load.state.loaded.problems
    loading.report_problems([each for each in problems if each.severity is not Severity.NOTE])
    return chooser.return_code or loading.exit_status(args, problems)


def _run(args: argparse.Namespace) -> int:
    if args.exit_at_end or not (sys.stdout.isatty() and _find_keyboard(args)):
        if args.follow or args.exit_at_end:
            from rl_insight_tui.cli.news import follow

            return follow(args)
        return triage.COMMAND.run(
            argparse.Namespace(**vars(args), json=False, brief=False, markdown=False, quote=False)
        )

    return_freed_memory()
    from rl_insight_tui.analysis.live import LiveLoad
    from rl_insight_tui.loader.cache.folder import listing_file

    options = replace(load_options(args), niceness=_WORKER_NICENESS)
    # A filter leaves files unread, and runs are numbered over all of them.
    lists = not (args.run_number or args.follow or args.view or (options.filters and not args.searches))
    # Started first, so that captures load while Textual is being imported.
    with LiveLoad(args.paths, options, args.follow, lists) as load:
        # The workers get their files sooner if no import holds the interpreter's lock meanwhile.
        if not listing_file(args.paths, options).exists():  # Stored rows need not wait for them.
            load.has_begun.wait(_HEAD_START_S)
        import rl_insight_tui.app.themed  # noqa: F401  (both screens need it)
        from rl_insight_tui.findings.listing import Listing

        listing = Listing(args.paths, options)
        load.on_indexed = listing.expect
        if lists and not args.searches and listing.count < 2:
            load.has_begun.wait(_CHOICE_WAIT_S)
        is_list = lists and (args.searches or load.state.runs or listing.count > 1)
        if is_list and (status := _choose(args, load, listing)) is not None:
            return status
        from rl_insight_tui.app.explorer import Explorer

        command = same_run_command(args)
        app = Explorer(load, load_config(), only_ascii=_only_ascii(args), bookmark=args.view, command=command)
        _show(app)
        if load.state.runs and not app.return_code:
            return _choose(args, load, listing) or DONE

    from rl_insight_tui.analysis.opening import require_data
    from rl_insight_tui.cli import loading

    if load.error:
        raise load.error
    state = load.state
    if app.return_code or not state.finished or state.run is None:
        return app.return_code or DONE
    loading.report_problems(state.run.problems)
    if not (args.follow or state.run.attachments):
        require_data(state.run, load.options, state.loaded)
    return loading.exit_status(args, state.run.problems)


COMMAND = Command(
    "open", "explore a run (the default command)", "outputs/profile --steps 2", _add_arguments, _run
)
