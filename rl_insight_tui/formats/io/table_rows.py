"""The rows of a small table, whether it is CSV, Parquet, or one of the ways to write it as JSON."""

import csv
import os
import re
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats.io.streams import read_head
from rl_insight_tui.formats.io.text import Lose, csv_reader, lines

Row = dict[str, Any]

PARQUET_MAGIC = b"PAR1"
_FOOTER_BYTES = 1 << 16
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_FLAT_OBJECT = re.compile(r'\{(?:[^{}"\n]++|\n|"(?:[^"\\\n]|\\.)*+")*+\}')


def is_json(head: bytes) -> bool:
    return bool(_JSON.match(head))


def parquet_footer(path: Path) -> bytes:
    """The start of the footer, which has the columns' names."""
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


def read_rows(path: Path, needed: str, lose: Lose) -> Iterator[Row]:
    """`needed` is a column that tells the table from whatever surrounds it."""
    head = read_head(path)
    if head.startswith(PARQUET_MAGIC):
        return _json_rows(_parquet_as_json(path), needed, lose)
    if is_json(head):
        return _json_rows("".join(lines(path, lose)), needed, lose)
    return _csv_rows(lines(path, lose), needed, lose)


def _parquet_as_json(path: Path) -> str:
    """polars answers some damage by aborting, so Parquet is only ever read in a worker process."""
    import polars as pl

    try:
        frame = pl.read_parquet(path.absolute(), glob=False)
        return frame.select(~pl.selectors.nested() & ~pl.selectors.binary()).write_json()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError("corrupt_table", f"the Parquet file cannot be read: {cause}") from error


def _csv_rows(text: Iterator[str], needed: str, lose: Lose) -> Iterator[Row]:
    # Titles and comments may precede the header.
    reader = csv_reader(next((line for line in text if is_csv_header(line, needed)), ""), text)
    names = [column_name(name) for name in next(reader, [])]
    try:
        for cells in reader:
            if not any(map(str.strip, cells)) or cells[0].startswith("#") or cells == names:
                continue
            if any(map(str.strip, cells[len(names) :])):  # its values may be under the wrong names
                lose("lost_event", "rows with more cells than the header were left out")
            else:
                yield dict(zip_longest(names, cells[: len(names)]))
    except csv.Error as error:
        lose("lost_event", f"the rows from {reader.line_num:,} on are unreadable ({error})")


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
