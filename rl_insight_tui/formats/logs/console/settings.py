"""The settings in a console: on a command line, in a printed config or dataclass, or in Megatron's list."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.logs.settings import LISTED, listed
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.frameworks.settings import SETTINGS, Stated

_PRINTED = r"(?:^ |  |\{)'[a-z_][A-Za-z0-9_]*': "
_PATTERN = (
    r"': |--[a-z]+[-_][a-z]|(?:trainer|data|rollout|_ref)\.[a-z_.]+=|\.\.\. [^ ]|_steps=[0-9]+,|_strategy="
)
_ARGUMENT = re.compile(
    r"(?<![\w./-])(?:(?P<key>[\w.]+)=|(?P<flag>--[\w-]+)(?:=| +(?!--)|(?= |$))|(?P<name>\w+) \.{3,} )"
    r"(?P<value>[^\s,]*)"
)
# A dataclass may print a line for each field, and an enum with its class's name.
_FIELD = re.compile(r"(\w+)=(?:[A-Z]\w+\.)?([\w.-]+),\s*")
_TOKEN = re.compile(r"'(?P<key>[^']*)': (?P<value>'[^']*'|[^\s,{}]*)|[{}]")
_PROCESS = re.compile(r"pid=\d+")
_LAST_WORDS = sorted({key.rpartition(".")[2] for key in LISTED})
_MAX_LINE_CHARACTERS = 100_000
_NEAR_LINES = 50  # Settings that are printed closer together than this belong to one launch.


_TEXT = pl.col("text")
# A dictionary that ends on its own line is a step's metrics, or some other message.
# So is one that has a second key there and was then cut short, which `pprint` would have put on the next.
_IS_WHOLE = _TEXT.str.contains(r"^[^']*\{'[^{}]*, '[^']*': ") | (
    _TEXT.str.contains(r"^[^']*\{'")
    & (_TEXT.str.count_matches("{", literal=True) == _TEXT.str.count_matches("}", literal=True))
)
_NAMES_ONE = _TEXT.str.contains("|".join(pl.escape_regex(word).replace("_", "[-_]") for word in _LAST_WORDS))
_TESTS = {"is_printed": _TEXT.str.contains(_PRINTED), "is_whole": _IS_WHOLE}
_COLUMNS = pl.col("offset", "line"), _TEXT.str.head(_MAX_LINE_CHARACTERS)


def _parse(lines: pl.DataFrame) -> pl.DataFrame:
    rows = lines.select_seq(*_COLUMNS, **_TESTS)
    is_printed, is_whole = (rows[name].to_numpy() for name in _TESTS)
    names_one = False if is_printed.all() else lines.select_seq(_NAMES_ONE).to_series().to_numpy()
    is_kept = np.where(is_printed, ~is_whole, names_one)
    return rows if is_kept.all() else rows.filter(is_kept)


class _Printout:
    """One process's `pprint`, in which the keys of a dictionary all begin in one column."""

    def __init__(self) -> None:
        self._open: list[tuple[int, str]] = []  # each dictionary's column, and its path with a final dot

    def read(self, text: str) -> Iterator[tuple[str, str]]:
        tokens, path = list(_TOKEN.finditer(text)), ""
        if tokens and tokens[0][0] == "{":
            self._open = []
        elif tokens and tokens[0].start() in (columns := [column for column, _ in self._open]):
            del self._open[columns.index(tokens[0].start()) + 1 :]
        else:
            return
        for token in tokens:
            if token[0] == "{":
                self._open.append((token.end(), path))
            elif not self._open:
                return
            elif token[0] == "}":
                self._open.pop()
            else:
                yield (key := self._open[-1][1] + token["key"]), token["value"]
                path = key[:200] + "."


def _arguments(text: str) -> Iterator[tuple[str, str]]:
    if field := _FIELD.fullmatch(text):
        yield field[1], field[2].lower()
    for match in _ARGUMENT.finditer(text):
        if match["flag"]:
            yield match["flag"], match["value"].rstrip("\\") or "true"
        elif match["name"] or "." in match["key"]:  # Any message may hold a plain `name=value`.
            yield match["name"] or match["key"], match["value"]


def _finish(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> Iterator[Attachment]:
    printouts: dict[str, _Printout] = {}
    found: list[Stated] = []
    for _, line, text, is_printed, *_ in rows.iter_rows():
        if is_printed:
            process = match[0] if (match := _PROCESS.search(text)) else ""
            values = listed(printouts.setdefault(process, _Printout()).read(text))
        else:
            values = listed(_arguments(text))
        if not values:
            continue
        is_near = found and line - found[-1].line < _NEAR_LINES
        if is_near and all(found[-1].values.get(key, value) == value for key, value in values.items()):
            found[-1].values |= values
        else:
            found.append(Stated(values, line))
    yield from (Attachment(SETTINGS, each) for each in found)


SETTING_LINES = LineKind(pattern=_PATTERN, parse=_parse, finish=_finish, max_rows=20_000)
