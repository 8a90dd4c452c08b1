"""`explain`: what a timer, a phase or a term means."""

import argparse
import sys
from collections.abc import Iterator
from itertools import groupby
from textwrap import wrap
from typing import TYPE_CHECKING

from rl_insight_tui.cli.arguments import DONE, FAILED, Command, add_json_flag

if TYPE_CHECKING:
    from rl_insight_tui.findings.glossary import Entry

_MAX_WIDTH, _LABEL_CELLS = 100, 12


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="*", help="a timer, phase or term (default: list them)")
    add_json_flag(parser)


def _wrapped(text: str, first: str, width: int) -> list[str]:
    rest = " " * len(first)
    return wrap(
        text,
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _listing(entries: "list[Entry]", width: int) -> Iterator[str]:
    for group, own in groupby(entries, lambda entry: entry.group):
        yield from (group, *_wrapped(", ".join(entry.name for entry in own), "  ", width), "")
    yield "Name one, with or without its prefix: explain learn_time_ms"


def _descriptions(entries: "list[Entry]", width: int) -> Iterator[str]:
    for number, entry in enumerate(entries):
        if number:
            yield ""
        yield f"{entry.name} · {entry.group}"
        for label, text in [*entry.fields(), ("also", ", ".join(entry.also))]:
            yield from _wrapped(text, f"  {label}".ljust(_LABEL_CELLS), width)


def _run(args: argparse.Namespace) -> int:
    import msgspec

    from rl_insight_tui.cli import output
    from rl_insight_tui.findings import glossary

    name = " ".join(args.name)
    entries = glossary.look_up(name) if name else glossary.entries()
    if not entries:
        close = glossary.suggestions(name)
        advice = f"Did you mean {', '.join(close)}?" if close else "`explain` alone lists the names."
        print(f"explain: nothing is called {name!a}. {advice}", file=sys.stderr)
        return FAILED
    if args.json:
        output.print_json(None, rows=msgspec.to_builtins(entries))
    else:
        width = max(40, min(output.terminal_width() or _MAX_WIDTH, _MAX_WIDTH))
        output.print_lines((_descriptions if name else _listing)(entries, width))
    return DONE


COMMAND = Command(
    "explain", "say what a timer, phase or term means", "explain timers/learn_time_ms", _add_arguments, _run
)
