"""Flags that every command shares, and parsers whose errors show a right value."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from rl_insight_tui.base.config import load_config
from rl_insight_tui.base.text import parse_time_ns
from rl_insight_tui.loader.options import LoadOptions, Numbers, ray_address

DONE, FAILED, WRONG_USAGE, GATE_FAILED, INTERRUPTED = 0, 1, 2, 3, 130
JOB_FAILED, JOB_STALLED, JOB_STOPPED = 4, 5, 6  # With --exit-at-end, these say how the followed job ended.
_SHARED = ("ranks", "steps", "phases", "placement", "ray")  # what changes a colleague's view


class Command(msgspec.Struct, frozen=True):
    """A command of the program.

    `--help` must stay quick, so a command's module imports what is heavy inside `run`.
    """

    name: str
    help: str
    example: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], int]


def numbers(text: str) -> Numbers:
    try:
        return Numbers.parse(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers and ranges such as 0,4-7, not {text!r}") from None


def names(text: str) -> frozenset[str]:
    found = frozenset(filter(None, (name.strip() for name in text.split(","))))
    if not found:
        raise argparse.ArgumentTypeError("expected names such as rollout_generate,actor_update")
    return found


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, such as 4, not {text!r}")
    return int(text)


def time_ns(text: str) -> int:
    if (parsed_ns := 0 if text == "0" else parse_time_ns(text)) is None:
        raise argparse.ArgumentTypeError(
            f"expected a time with its unit, such as 1ms, 50us or 2.5s, not {text!r}"
        )
    return parsed_ns


def _ray_address(text: str) -> str:
    try:
        return ray_address(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="*", type=Path, help="logs, profiles or their folders")
    add_load_flags(parser)


def add_load_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(searches=False)
    group = parser.add_argument_group("loading")
    group.add_argument("--ranks", type=numbers, metavar="LIST", help="keep these ranks, such as 0,4-7")
    group.add_argument("--steps", type=numbers, metavar="LIST", help="keep these steps, such as 2-3")
    group.add_argument("--phases", type=names, metavar="LIST", help="keep these phases, such as actor_update")
    group.add_argument(
        "--placement",
        choices=("colocated", "separate"),
        help="whether rollout shares the trainers' devices (default: inferred)",
    )
    group.add_argument(
        "--align",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="correct the hosts' clocks from their collectives (the default), or show them as recorded",
    )
    group.add_argument(
        "--run",
        dest="run_number",
        type=count,
        metavar="N",
        help="which of several runs to show, as `runs` numbers them (default: the newest)",
    )
    group.add_argument(
        "--jobs", type=count, metavar="N", help="loader processes (default: by cores and memory)"
    )
    group.add_argument(
        "--ray",
        type=_ray_address,
        metavar="ADDRESS",
        help="read the paths on every node of a running Ray cluster: auto, or HOST:PORT. "
        "Each node needs this version of rl-insight-tui",
    )
    group.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    group.add_argument("--strict", action="store_true", help="exit with 3 if any data was lost")


def add_quote_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quote", action="store_true", help="include the error's own line, which may hold private text"
    )


def add_json_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def load_options(args: argparse.Namespace) -> LoadOptions:
    config = load_config()
    return LoadOptions(
        ranks=args.ranks,
        steps=args.steps,
        phases=args.phases,
        placement=args.placement,
        jobs=args.jobs,
        use_cache=not args.no_cache,
        phase_rules=config.phase_rules,
        kernel_classes=config.kernel_classes,
        timer_phases=config.timer_phases,
        align=args.align,
        run=args.run_number,
        ray=args.ray,
        searches=args.searches,
    )


def same_run_command(args: argparse.Namespace) -> list[str]:
    paths = [] if args.searches else args.paths  # A search numbers only the runs that it finds.
    command = ["rl-insight-tui", *("-" if str(p) == "-" else os.path.abspath(p) for p in paths)]
    for name in _SHARED:
        if value := getattr(args, name):
            if isinstance(value, Numbers):
                value = ",".join(
                    f"{r.start}-{r.stop - 1}" if r.stop - r.start > 1 else str(r.start) for r in value.ranges
                )
            text = ",".join(sorted(value)) if isinstance(value, frozenset) else value
            command.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={text}"))
    if args.run_number:
        command.append(f"--run={args.run_number}")
    if not args.align:
        command.append("--no-align")
    return command
