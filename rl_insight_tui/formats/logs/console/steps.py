"""The steps on a console's lines, in the style of any framework that we know."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from inspect import isfunction
from typing import NamedTuple

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.privacy import is_printed_key
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Fields
from rl_insight_tui.frameworks.registry import FRAMEWORKS
from rl_insight_tui.frameworks.series import MAX_STEP

CONSOLES = [(each, each.logs.console) for each in FRAMEWORKS if each.logs.console]
PATTERN = "|".join([*(f"(?:{style.lines})" for _, style in CONSOLES), r'"data"\s*:\s*\{'])
INVISIBLE = regex(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")
_VALUE = regex(
    r"\s*(?:(?:np\.\w+|tensor)\()?([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\d.]|,\d)|(?:nan|inf)\b))"
)
# A number with at most a short unit, a word, or a call such as `np.float64(1)`.
_WHOLE_VALUE = regex(r"\s*(?:[-+.\d][-+.\deE]*+ ?\S{0,3}|[A-Za-z][\w.]*+(?:\([^()]*\)?)?|)\s*")
_GLUED_DATE = regex(r"20\d\d[-/][01]\d[-/][0-3]\d")


class Cut(Enum):
    SHORT = auto()  # The line stops early.
    BROKEN = auto()  # Another writer's text lies in the middle of it.


class Printed(NamedTuple):
    framework: Framework
    step: int
    values: dict[str, float]
    last_key: str  # of the framework's own. Empty if the style's reader saw the line break off
    has_timers: bool
    is_interrupted: bool = False  # Another writer's text follows the last value at once.
    cut: Cut | None = None  # Then `values` holds only what is sure.


def visible(line: str) -> str:
    return INVISIBLE.sub("", line) if "\x1b" in line or "\0" in line else line


def has_timers(line: str) -> bool:
    text = line.encode()
    return any(mark.search(text) for _, style in CONSOLES for mark in (style.mark, style.json_mark) if mark)


class StepReader:
    """Reads the steps of one console. It keeps numbers under the framework's own keys, and no other text."""

    def __init__(self, with_strided: bool = True) -> None:
        """Strided frameworks number their lines only once the whole console is read."""
        self._readers = [
            (at, style.new_reader())
            for at, (framework, style) in enumerate(CONSOLES)
            if with_strided or not framework.logs.pace_keys
        ]
        self._keys: set[str] = set()
        self._timers: set[str] = set()
        self.last_keys: set[str] = set()  # of the whole lines with timers

    def read(self, line: str, is_redrawn: bool = False) -> list[Printed]:
        """The steps on a line that has no colour codes."""
        found = [each for each in self._fields(line.strip()) if each[1] <= MAX_STEP and each[2]]
        return [self._printed(*each, is_redrawn and each is found[-1]) for each in found]

    def _fields(self, line: str) -> Iterator[tuple[Framework, int, Fields]]:
        for at, read in self._readers:
            framework, style = CONSOLES[at]
            if found := list(read(line)):
                yield from ((framework, step, fields) for step, fields in found)
                return
            if style.json_mark and line.startswith("{") and '"data"' in line:
                yield from ((framework, step, fields) for step, fields in _json_step(line))

    def _printed(self, framework: Framework, step: int, fields: Fields, is_redrawn: bool) -> Printed:
        printed = None
        if fields.keys() <= self._keys:
            with suppress(ValueError):
                texts = [
                    t[t.index("(") + 1 : -1] if t[:3] == "np." and t[-1] == ")" else t
                    for t in fields.values()
                ]
                values = dict(zip(fields, map(float, texts), strict=True))
                is_timed = not self._timers.isdisjoint(values)
                printed = Printed(framework, step, values, next(reversed(fields)), is_timed, is_redrawn)
        printed = printed or self._with_other_text(framework, step, fields, is_redrawn)
        if printed.is_interrupted and self.ends_early(printed):
            return without_stump(printed, Cut.BROKEN)
        return printed

    def is_stateless(self, printed: Printed) -> bool:
        """Whether the reader of this step remembers no line, and so need not see them all."""
        return any(CONSOLES[at][0] is printed.framework and isfunction(read) for at, read in self._readers)

    def ends_early(self, printed: Printed) -> bool:
        """Whether the whole lines so far go on after this one's last key."""
        return printed.has_timers and bool(self.last_keys) and printed.last_key not in self.last_keys

    def _with_other_text(self, framework: Framework, step: int, fields: Fields, is_redrawn: bool) -> Printed:
        """New keys count only before any other writer's text.

        A line with no timer may be a model's response that looks like a step, so it must look more like one.
        """
        self._timers.update(key for key in fields if framework.logs.timer_name(key) and is_printed_key(key))
        is_timed = not self._timers.isdisjoint(fields)
        values, last_key, is_own, glued = {}, "", True, list[str]()
        for key, text in fields.items():
            if key not in self._keys:
                is_own &= is_printed_key(key) and (is_timed or not text.startswith(" "))
                if not (key in self._timers or (is_own and text and (is_timed or "/" in key))):
                    continue
                self._keys.add(key)
            last_key, is_whole = key, _WHOLE_VALUE.fullmatch(text) is not None
            if (value := _number(text, key in self._timers or not is_whole)) is not None:
                values[key] = value
                glued += [] if is_whole else [key]
            elif key in self._timers:
                values[key] = math.nan  # which is reported later
            is_own &= is_whole
        final = next(reversed(fields))
        if is_own and not fields[final]:  # It stops inside a key, so the value before is whole.
            last_key = final
        printed = Printed(framework, step, values, "" if "" in fields else last_key, is_timed)
        if not printed.last_key:
            return printed
        if is_timed and (broken := [key for key in glued if key != last_key]):
            sure = {key: value for key, value in values.items() if key not in broken}
            return printed._replace(values=_whole_timers(framework, sure), cut=Cut.BROKEN)
        return printed._replace(is_interrupted=is_redrawn or bool(glued) or last_key != final)


def without_stump(printed: Printed, cut: Cut) -> Printed:
    """The last value of a cut line may lack digits."""
    stump = printed.last_key or next(reversed(printed.values), "")
    values = {key: value for key, value in printed.values.items() if key != stump}
    return printed._replace(values=_whole_timers(printed.framework, values), cut=cut)


def _whole_timers(framework: Framework, values: dict[str, float]) -> dict[str, float]:
    """Without the step's own timer, the rest of a cut line's timers would pass for a whole step."""
    rules = framework.logs
    if any(rules.timer_name(key) in rules.step for key in values):
        return values
    return {key: value for key, value in values.items() if not rules.timer_name(key)}


def _number(text: str, allows_word: bool) -> float | None:
    """The number at the start of a value. A logger's date may follow it with no space."""
    with suppress(ValueError):
        return float(text)
    if date := _GLUED_DATE.search(text, 0, 40):
        text = text[: date.start()]
    match = _VALUE.match(text)
    return float(match[1]) if match and (allows_word or not text[match.end() :][:1].isalpha()) else None


def _json_step(line: str) -> Iterator[tuple[int, Fields]]:
    try:
        row = json.loads(line)  # the only parser that takes a bare NaN
    except (ValueError, RecursionError):
        return
    if (step := whole_number(row.get("step"))) is not None and isinstance(data := row.get("data"), dict):
        yield step, {key: str(value) for key, value in data.items() if isinstance(value, str | int | float)}
