"""The entry point: picks a command, and turns every ending into a message and an exit status."""

import argparse
import atexit
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rl_insight_tui import __version__
from rl_insight_tui.base.machine import limit_threads
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import printable
from rl_insight_tui.cli import (
    caching,
    completion,
    diff,
    experts,
    explain,
    explore,
    export,
    gaps,
    info,
    memory,
    metrics,
    query,
    rl_insight,
    runs,
    summary,
    triage,
    whatif,
)
from rl_insight_tui.cli.arguments import DONE, FAILED, INTERRUPTED, WRONG_USAGE

PROGRAM = "rl-insight-tui"
COMMANDS = (
    explore.COMMAND,
    runs.COMMAND,
    triage.COMMAND,
    whatif.COMMAND,
    info.COMMAND,
    summary.COMMAND,
    gaps.COMMAND,
    diff.COMMAND,
    metrics.COMMAND,
    memory.COMMAND,
    experts.COMMAND,
    explain.COMMAND,
    export.COMMAND,
    query.COMMAND,
    caching.INDEX,
    caching.CACHE,
    completion.COMMAND,
)
_ALSO_PATHS = ("whatif", "metrics", "runs")
_OBJECTS_BEFORE_COLLECTING, _OBJECTS_BETWEEN_COLLECTIONS = 500_000, 20_000


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        usage=f"{PROGRAM} [COMMAND] [PATH...] [options]",
        description="Find out where a distributed RL training run loses its time.\n"
        "With no command, opens the explorer. With no path either, lists the runs under this folder.",
        epilog=f"examples:\n  {PROGRAM} outputs/profile\n  {PROGRAM} triage outputs/profile\n"
        f"  {PROGRAM} gaps --help",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", prog=PROGRAM)
    for command in COMMANDS:
        own = subparsers.add_parser(
            command.name,
            help=command.help,
            description=f"{command.help[0].upper()}{command.help[1:]}.",
            epilog=f"example:\n  {PROGRAM} {command.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or a new flag could break an old script
        )
        command.add_arguments(own)
        own.set_defaults(run=command.run, parser=own, program_parser=parser)
    return parser, dict(subparsers.choices)


def _dispatch(argv: list[str]) -> int:
    parser, commands = build_parser()
    if not argv and not (sys.stdout.isatty() and sys.stdin and sys.stdin.isatty()):
        parser.print_help(sys.stderr)
        return WRONG_USAGE
    argv = argv or [explore.COMMAND.name]
    if argv[0] in ("-h", "--help", "--version"):
        parser.parse_args(argv[:1])
    if argv[0] not in commands and rl_insight.is_its_spelling(argv):
        return rl_insight.run(argv, commands[export.COMMAND.name])
    # Given alone, these names opened a folder before they were commands, and still do where there is one.
    is_command = argv[0] in commands and not (
        len(argv) == 1 and argv[0] in _ALSO_PATHS and Path(argv[0]).exists()
    )
    name = argv.pop(0) if is_command else explore.COMMAND.name
    args = commands[name].parse_intermixed_args(argv)
    if getattr(args, "paths", None) == []:
        # Only a list, or a number from one, says which of the runs that lie around is meant.
        is_list = name == runs.COMMAND.name or (name == explore.COMMAND.name and sys.stdout.isatty())
        if args.ray or not (is_list or args.run_number):
            commands[name].error("the following arguments are required: PATH")
        args.paths, args.searches = [Path()], True
    if name == explore.COMMAND.name and not Path(args.paths[0]).exists():
        import difflib

        for close in difflib.get_close_matches(str(args.paths[0]), commands, 1, 0.75):
            parser.error(f"{printable(str(args.paths[0]))} is no path and no command. Did you mean {close}?")
    return int(args.run(args))


def _discard_output() -> None:
    """Sends what is left of stdout nowhere, or Python would fail to flush it again at exit."""
    with suppress(io.UnsupportedOperation):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _collect_rarely() -> None:
    """Imports make many objects and little garbage, so a short command ends before its first collection."""

    def from_now_on(*_: object) -> None:
        gc.set_threshold(min(gc.get_threshold()[0], _OBJECTS_BETWEEN_COLLECTIONS))

    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    gc.callbacks.append(from_now_on)
    atexit.register(gc.freeze)  # The collection at exit would free nothing that matters.


def main(argv: Sequence[str] | None = None) -> int:
    limit_threads()
    if sys.stderr is None:  # closed, and `print` would fall back to stdout
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        print(f"{PROGRAM}: standard output is closed", file=sys.stderr)
        return FAILED
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    if argv is None:  # as a program, end through `finally` blocks, so that workers and scratch files go too
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: sys.exit(128 + received))
        _collect_rarely()
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except InputError as error:
        print(f"{PROGRAM}: {printable(str(error))}", file=sys.stderr)
        return FAILED
    except BrokenPipeError:  # `| head` has seen enough
        _discard_output()
        return DONE
    except OSError as error:
        print(f"{PROGRAM}: {printable(str(error))}", file=sys.stderr)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF):
            _discard_output()
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return status
