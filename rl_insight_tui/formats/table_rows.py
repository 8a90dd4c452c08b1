"""The rows of a small table, whether it is CSV, Parquet, or one of the ways to write it as JSON."""

import codecs
import csv
import os
import re
import sys
from collections.abc import Callable, Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats.json_lines import lines
from rl_insight_tui.formats.streams import read_head

Row = dict[str, Any]
Lose = Callable[[str, str], None]

PARQUET_MAGIC = b"PAR1"
_FOOTER_BYTES = 1 << 16
_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"')
_FLAT_OBJECT = re.compile(r'\{(?:[^{}"\n]++|\n|"(?:[^"\\\n]|\\.)*+")*+\}')
_DELIMITERS = ",;\t|"
_PARQUET_TO_JSON = """
import sys, polars as pl
frame = pl.read_parquet(sys.stdin.buffer.read())
plain = [name for name, dtype in frame.schema.items() if not dtype.is_nested() and dtype != pl.Binary]
sys.stdout.buffer.write(frame[plain].write_json().encode())
"""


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


def csv_header(line: str, needed: str) -> tuple[str, list[str]] | None:
    """The delimiter and the names, if the line is a header with this column."""
    for delimiter in _DELIMITERS:
        names = [column_name(name) for name in line.split(delimiter)]
        if needed in names and len(names) > 1:
            return delimiter, names
    return None


def read_rows(path: Path, needed: str, lose: Lose) -> Iterator[Row]:
    """`needed` is a column that tells the table from whatever surrounds it."""
    head = read_head(path)
    if head.startswith(PARQUET_MAGIC):
        return _json_rows(_parquet_as_json(path), needed, lose)
    text = (line.decode("utf-8", "replace") for line in lines(path, lose))
    if is_json(head.removeprefix(codecs.BOM_UTF8)):
        return _json_rows("\n".join(text), needed, lose)
    return _csv_rows(chain.from_iterable(line.rstrip("\r").split("\r") for line in text), needed, lose)


def _parquet_as_json(path: Path) -> str:
    """In a process of its own, because polars answers some damage by aborting."""
    import subprocess

    with path.open("rb") as file:
        done = subprocess.run(
            [sys.executable, "-Pc", _PARQUET_TO_JSON], stdin=file, capture_output=True, check=False
        )
    if done.returncode:
        cause = done.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2][:200]
        raise InputError("corrupt_table", f"the Parquet file cannot be read: {cause}")
    return done.stdout.decode("utf-8", "replace")


def _csv_rows(text: Iterator[str], needed: str, lose: Lose) -> Iterator[Row]:
    # Titles and comments may precede the header.
    delimiter, names = next(filter(None, (csv_header(line, needed) for line in text)), (",", []))
    reader = csv.reader(
        (line + "\n" for line in text), delimiter=delimiter, skipinitialspace=delimiter != "\t"
    )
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
