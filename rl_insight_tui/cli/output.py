"""Results on stdout, as text or as one JSON document."""

import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from json import dumps
from typing import TYPE_CHECKING, Any

import msgspec
import orjson

from rl_insight_tui.base.memo import regex

if TYPE_CHECKING:
    from rich.text import Text

    from rl_insight_tui.report.document import Block, Report, Table
    from rl_insight_tui.report.styled import Styled

SCHEMA_VERSION = 1
_NOT_ASCII = regex(r"[^\x00-\x7e]+")
_MIN_WIDTH, _PASTE_WIDTH, _MAX_WIDTH = 40, 100, 140


def _plain(value: object) -> object:
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else str(value)


def print_json(origin_ns: int | None, **content: Any) -> None:
    document = {"schema_version": SCHEMA_VERSION, "origin_ns": origin_ns, **content}
    text = orjson.dumps(document, default=_plain, option=orjson.OPT_INDENT_2).decode()
    # In ASCII, so that the document survives any locale and no name can act on a terminal.
    print(_NOT_ASCII.sub(lambda found: dumps(found[0])[1:-1], text))


def terminal_width() -> int | None:
    """Returns the terminal's width, or None for a pipe, where nothing needs cutting."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def print_lines(lines: Iterable["Text | Styled | str"], only_ascii: bool = False) -> None:
    from rich.console import Console
    from rich.text import Text

    from rl_insight_tui.render.palette import as_text
    from rl_insight_tui.render.theme import terminal_is_utf8, to_ascii

    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    # A pipe that takes UTF-8 gets it whatever the locale, since ASCII would lose names.
    only_ascii |= not (terminal_is_utf8() if console.is_terminal else console.encoding.startswith("utf"))
    convert, remaining = to_ascii if only_ascii else str, iter(lines)
    while block := [line if isinstance(line, Text) else as_text(line) for line in islice(remaining, 500)]:
        if console.is_terminal:
            for line in block:
                line.rstrip()
            with console.capture() as captured:
                console.print(Text("\n").join(block))
            sys.stdout.write(convert(captured.get()))
        else:
            print(convert("\n".join(line.plain.rstrip() for line in block)))


def print_blocks(*blocks: "Block") -> None:
    from rl_insight_tui.render.terminal import blocks_lines

    print_lines(blocks_lines(blocks, terminal_width()))


def print_table(table: "Table", max_rows: int | None = None) -> None:
    print_blocks(replace(table, brief_rows=max_rows))


def print_report(report: "Report", only_ascii: bool = False, cuts_for_pipes: bool = True) -> None:
    """Prints a report at the terminal's width. A pipe gets one that suits pasting, or else whole lines."""
    from rl_insight_tui.render.terminal import report_lines

    width = max(_MIN_WIDTH, min(shutil.get_terminal_size((_PASTE_WIDTH, 0)).columns, _MAX_WIDTH))
    print_lines(report_lines(report, width if cuts_for_pipes else terminal_width()), only_ascii)
