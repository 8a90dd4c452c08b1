"""The rows of a small table, whether it is CSV, Parquet, or one of the ways to write it as JSON."""

import csv
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats.io.streams import read_head
from rl_insight_tui.formats.io.text import Lose, csv_reader, csv_rows, delimiter_of, lines

Row = dict[str, Any]

PARQUET_MAGIC = b"PAR1"
_FOOTER_BYTES = 1 << 16
_MAX_CELL_LINES = 100
_BAD_BYTE = regex("[\udc80-\udcff]")
_NUMBER = regex(r"\s*[-+.]?\d")
_JSON = regex(rb'\s*(?:\[\s*)?\{\s*"')
_FLAT_OBJECT = regex(r'\{(?:[^{}"\n]++|\n|"(?:[^"\\\n]|\\.)*+")*+\}')


def is_json(head: bytes) -> bool:
    return bool(_JSON.match(head))


def parquet_footer(path: Path) -> bytes:
    """Returns the start of the footer, which has the columns' names."""
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END) - 8
        file.seek(max(end, 0))
        file.seek(max(end - int.from_bytes(file.read(4), "little"), 0))
        return file.read(_FOOTER_BYTES)


def column_name(text: object) -> str:
    return re.sub(r"[\s-]+", "_", str(text).strip().strip("'\"").lower())


def is_csv_header(line: str, needed: str) -> bool:
    try:
        names = [column_name(name) for name in next(csv_reader(line), [])]
    except csv.Error:
        return False
    return needed in names and len(names) > 1


def read_rows(path: Path, needed: str, lose: Lose, warn: Lose) -> Iterator[Row]:
    """Reads a table's rows.

    `needed` is a column of numbers that tells the table from whatever surrounds it.
    """
    head = read_head(path)
    if head.startswith(PARQUET_MAGIC):
        return _json_rows(_parquet_as_json(path), needed, lose)
    text = _with_bad_bytes_shown(lines(path, lose, "surrogateescape"), warn)
    return _json_rows("".join(text), needed, lose) if is_json(head) else _csv_rows(text, needed, lose, warn)


def named_csv_rows(path: Path, needed: str, lose: Lose, warn: Lose) -> Iterator[Row]:
    """Reads the rows of a CSV, with its columns' names as it spells them."""
    text = _with_bad_bytes_shown(lines(path, lose, "surrogateescape"), warn)
    return _csv_rows(text, needed, lose, warn, keeps_spelling=True)


def _with_bad_bytes_shown(text: Iterator[str], warn: Lose) -> Iterator[str]:
    """Yields lines with their bad bytes spelt out.

    One mark for every bad byte would make different names the same.
    """
    for number, line in enumerate(text, 1):
        if not line.isascii() and _BAD_BYTE.search(line):
            warn(
                "not_utf8",
                f"the text is not UTF-8, first at line {number:,}, so names show bytes such as <e9>; "
                "save the file as UTF-8",
            )
            line = _BAD_BYTE.sub(lambda match: f"<{ord(match[0]) & 0xFF:x}>", line)
        yield line


def _parquet_as_json(path: Path) -> str:
    """polars answers some damage by aborting, so Parquet is only ever read in a worker process."""
    import polars as pl

    try:
        frame = pl.read_parquet(path.absolute(), glob=False)
        return frame.select(~pl.selectors.nested() & ~pl.selectors.binary()).write_json()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError("corrupt_table", f"the Parquet file cannot be read: {cause}") from error


def _csv_rows(
    text: Iterator[str], needed: str, lose: Lose, warn: Lose, keeps_spelling: bool = False
) -> Iterator[Row]:
    numbered = enumerate(text, 1)
    # Titles and comments may precede the header.
    header = next((line for _, line in numbered if is_csv_header(line, needed)), None)
    if header is None:
        return
    names, delimiter = [column_name(name) for name in next(csv_reader(header))], delimiter_of(header)
    position = names.index(needed)
    keys = [name.strip() for name in next(csv_reader(header))] if keeps_spelling else names

    def has_number(cells: list[str]) -> bool:
        return len(cells) > position and bool(_NUMBER.match(cells[position]))

    for number, cells, was_repaired in _records(numbered, delimiter, has_number):
        is_comment = (
            cells and cells[0].startswith(("#", "```")) and not has_number(cells)
        )  # "#2 reward" is a name
        if is_comment or not any(map(str.strip, cells)):
            continue
        if not has_number(cells) and list(map(column_name, cells)) == names:  # files were joined
            continue
        if was_repaired:
            warn("stray_quote", f"a quote that is never closed was passed over, first at line {number:,}")
        if any(map(str.strip, cells[len(names) :])):  # its values may be under the wrong names
            lose(
                "lost_event", f"rows with more cells than the header were left out, first at line {number:,}"
            )
        else:
            yield dict(zip_longest(keys, cells[: len(names)]))


def _records(
    numbered: Iterator[tuple[int, str]], delimiter: str, is_row: Callable[[list[str]], bool]
) -> Iterator[tuple[int, list[str], bool]]:
    """Yields each record's line, its cells, and whether it had a stray quote.

    A quoted cell may span lines, but not one that is a row itself.
    """

    def parse(text: list[str]) -> tuple[list[str], bool]:
        """Returns the first record's cells, and whether its quotes all close."""
        reader = csv_rows([*text, ""], delimiter)
        return next(reader), reader.line_num <= len(text)

    def unquoted(line: str) -> list[str]:
        before, _, after = line.rpartition('"')
        cells, is_closed = parse([before + after])
        return cells if is_closed and is_row(cells) else parse([line.replace('"', "")])[0]

    closes = re.compile(f'^(?:[^"]|"")*+"{re.escape(delimiter)}')  # the rest of a row's quoted cell
    ahead: deque[tuple[int, str]] = deque()
    while item := ahead.popleft() if ahead else next(numbered, None):
        number, line = item
        cells, is_closed = parse([line])
        if not is_closed:
            ahead += islice(numbered, _MAX_CELL_LINES - len(ahead))
            text = [line]
            for _, later in ahead:
                if is_row(parse([later.replace('"', "")])[0]) and not closes.search(later):
                    break
                text.append(later)
                if later.count('"') % 2:
                    cells, is_closed = parse(text)
                    break
            if is_closed:
                for _ in text[1:]:
                    ahead.popleft()
        yield number, cells if is_closed else unquoted(line), not is_closed


def _json_rows(text: str, needed: str, lose: Lose) -> Iterator[Row]:
    import json

    decode = json.JSONDecoder(parse_float=str, strict=False).decode  # a float would round an epoch time
    try:
        yield from _table_in(decode(text), needed)
        return
    except (ValueError, RecursionError):
        pass
    # One object to a line, or a damaged list: either way, every whole row is kept.
    end = 0
    for match in chain(_FLAT_OBJECT.finditer(text), [None]):
        if text[end : match.start() if match else None].strip("[], \t\r\n\x1a"):
            lose("lost_event", f"unreadable rows were left out, the first at character {end:,}")
        if match:
            end = match.end()
            try:
                yield from _table_in(decode(match[0]), needed)
            except (ValueError, RecursionError):
                lose("lost_event", f"unreadable rows were left out, the first at character {match.start():,}")


def _table_in(value: Any, needed: str) -> Iterator[Row]:
    """Covers what pandas writes: records, columns, split, index and table."""
    if isinstance(value, list):
        for item in value:
            yield from _table_in(item, needed)
    elif isinstance(value, dict):
        fields = {column_name(key): item for key, item in value.items()}
        names, data = fields.get("columns"), fields.get("data")
        if isinstance(column := fields.get(needed), dict):
            columns = {name: each for name, each in fields.items() if isinstance(each, dict)}
            yield from ({name: each.get(key) for name, each in columns.items()} for key in column)
        elif isinstance(column, list):
            lists = {name: each for name, each in fields.items() if isinstance(each, list)}
            yield from (dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values()))
        elif isinstance(names, list) and isinstance(data, list):
            names = [column_name(name) for name in names]
            yield from (dict(zip(names, row, strict=False)) if isinstance(row, list) else {} for row in data)
        elif needed in fields or {"name", "rank_id"} <= fields.keys():
            yield fields
        else:
            yield from _table_in(list(value.values()), needed)
