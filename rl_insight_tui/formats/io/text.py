"""Lines and delimited rows of a text file, which may be compressed, cut, or saved by a spreadsheet."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from rl_insight_tui.formats.io.streams import DamagedStream, PieceStream, read_pieces

MAX_LINE_CHARACTERS = 64_000_000
Lose: TypeAlias = Callable[[str, str], None]  # is given the kind and the message of any damage


def lines(path: Path, lose: Lose, errors: str = "replace") -> Iterator[str]:
    """Yields a file's lines, each with its line end, so that a last one that was cut shows.

    `errors` is as for `open`.
    """
    with closing(read_pieces(path)) as pieces:
        text = io.TextIOWrapper(io.BufferedReader(PieceStream(pieces)), "utf-8", errors, newline="")
        try:
            while line := text.readline(MAX_LINE_CHARACTERS):
                if len(line) < MAX_LINE_CHARACTERS:
                    yield line
                    continue
                lose("over_limit", f"a line over the limit of {MAX_LINE_CHARACTERS // 10**6} MB was left out")
                while line and not line.endswith(("\n", "\r")):
                    line = text.readline(MAX_LINE_CHARACTERS)
        except DamagedStream as error:
            lose(error.kind, f"{error}; kept the lines before")


def csv_reader(header: str, rest: Iterable[str] = ()) -> Any:
    """Returns a reader of the header's cells, and then each row's."""
    return csv_rows(chain([header], rest), delimiter_of(header))


def delimiter_of(header: str) -> str:
    return max(",;\t|", key=header.count)


def csv_rows(text: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(MAX_LINE_CHARACTERS)  # a cell may list every episode
    return csv.reader(text, delimiter=delimiter, skipinitialspace=delimiter != "\t")
