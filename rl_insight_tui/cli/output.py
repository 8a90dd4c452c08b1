"""Results on stdout, as text or as one JSON document."""

import json
import sys
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
import orjson

if TYPE_CHECKING:
    from rich.text import Text

    from rl_insight_tui.render.tables.table import Table

SCHEMA_VERSION = 1


def print_json(origin_ns: int | None, **content: Any) -> None:
    document = {"schema_version": SCHEMA_VERSION, "origin_ns": origin_ns, **content}
    plain = orjson.loads(orjson.dumps(document, default=str))
    # In ASCII, so that the document survives any locale and no name can act on a terminal.
    print(msgspec.json.format(json.dumps(plain, ensure_ascii=True), indent=2))


def terminal_width() -> int | None:
    """None when piped, where nothing needs cutting."""
    import shutil

    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def print_lines(lines: Iterable["Text | str"], only_ascii: bool = False) -> None:
    from rich.console import Console
    from rich.text import Text

    from rl_insight_tui.render.theme import terminal_is_utf8, to_ascii

    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    # A pipe that takes UTF-8 gets it whatever the locale, since ASCII would lose names.
    only_ascii |= not (terminal_is_utf8() if console.is_terminal else console.encoding.startswith("utf"))
    convert, remaining = to_ascii if only_ascii else str, iter(lines)
    while block := [Text(line) if isinstance(line, str) else line for line in islice(remaining, 500)]:
        if console.is_terminal:
            for line in block:
                line.rstrip()
            with console.capture() as captured:
                console.print(Text("\n").join(block))
            sys.stdout.write(convert(captured.get()))
        else:
            print(convert("\n".join(line.plain.rstrip() for line in block)))


def print_table(table: "Table", max_rows: int | None = None) -> None:
    from dataclasses import replace

    shown = table if max_rows is None else replace(table, frame=table.frame.head(max_rows))
    print_lines(shown.layout(terminal_width()).lines() if len(table) else [table.empty_note])
    if len(shown) < len(table):
        print(f"and {len(table) - len(shown):,} more; --json has them all")
