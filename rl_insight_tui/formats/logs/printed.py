"""The steps in a console's text, in the style of any framework that we know."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress

from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.privacy import is_printed_key
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import Fields
from rl_insight_tui.frameworks.registry import FRAMEWORKS

CONSOLES = [(each, each.logs.console) for each in FRAMEWORKS if each.logs.console]
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_VALUE = re.compile(
    r"\s*(?:(?:np\.\w+|tensor)\()?([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\d.]|,\d)|(?:nan|inf)\b))"
)
_WHOLE_VALUE = re.compile(r"\s*(?:[-+.\deE]+|[A-Za-z][\w.]*(?:\(.*\))?)\s*")


def steps_on(line: str) -> Iterator[tuple[Framework, int, Fields]]:
    line = _ESCAPE.sub("", line.replace("\0", "")).strip()
    for framework, style in CONSOLES:
        if found := list(style.read(line)):
            yield from ((framework, step, fields) for step, fields in found)
            return
        if style.json_mark and line.startswith("{") and '"data"' in line:
            yield from ((framework, step, fields) for step, fields in _json_step(line))


def _json_step(line: str) -> Iterator[tuple[int, Fields]]:
    try:
        row = json.loads(line)  # the only parser that takes a bare NaN
    except (ValueError, RecursionError):
        return
    if (step := whole_number(row.get("step"))) is not None and isinstance(data := row.get("data"), dict):
        yield step, {key: str(value) for key, value in data.items() if isinstance(value, str | int | float)}


def has_timers(line: str) -> bool:
    text = line.encode()
    return any(mark.search(text) for _, style in CONSOLES for mark in (style.mark, style.json_mark) if mark)


def numbers(framework: Framework, fields: Fields, known: set[str]) -> dict[str, float]:
    """The numbers under the framework's own keys, which `known` gathers. Other text is never kept.

    A timer that is no number becomes NaN, which is reported later.
    """
    if not fields.keys() <= known:
        known.update(_own_keys(framework, fields))
        fields = {key: text for key, text in fields.items() if key in known}
    with suppress(ValueError):
        return dict(zip(fields, map(float, fields.values()), strict=True))
    row = {}
    for key, text in fields.items():
        try:
            row[key] = float(text)
        except ValueError:
            match = _VALUE.match(text)
            is_timer = framework.logs.timer_name(key)
            if match and (is_timer or not text[match.end() :][:1].isalpha()):
                row[key] = float(match[1])
            elif is_timer:
                row[key] = math.nan
    return row


def _own_keys(framework: Framework, fields: Fields) -> Iterator[str]:
    """The keys before any other writer's text begins, and the timers after it.

    A line with no timer may be a model's response that looks like a step, so it must look more like one.
    """
    is_timed, is_own = any(map(framework.logs.timer_name, fields)), True
    for key, text in fields.items():
        is_key = is_printed_key(key)
        is_own &= is_key and (is_timed or not text.startswith(" "))
        if is_key and (framework.logs.timer_name(key) or (is_own and (is_timed or "/" in key))):
            yield key
        is_own &= _WHOLE_VALUE.fullmatch(text) is not None
