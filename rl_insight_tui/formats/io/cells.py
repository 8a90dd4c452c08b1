"""The number in a table's cell, however a spreadsheet or a script has spelt it."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from rl_insight_tui.base.memo import regex

_DURATION = regex(r"(?:(\d{1,4}) days?, )?(\d{1,6}):(\d\d):(\d\d(?:\.\d+)?)")
_IN_A_NAME = regex(r"(20\d\d)-?(\d\d)-?(\d\d)[_ T-](\d\d)[-_:]?(\d\d)[-_:]?(\d\d)")  # As in a file's name.
_THOUSANDS = regex(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_POINTED_THOUSANDS = regex(r"\s*[-+]?[1-9]\d{0,2}(?:\.\d{3})+\s*")
_DECIMAL_COMMA = regex(rb"(?:^|;)\"?[-\d.]+,\d+\"?(?:;|\r?$)", re.MULTILINE)


def has_decimal_commas(head: bytes, delimiter: str) -> bool:
    return delimiter == ";" and _DECIMAL_COMMA.search(head) is not None


def cell_number(cell: object, has_commas: bool) -> float | None:
    """Returns a number, or the seconds of a duration or an ISO date. A date with no zone is read as UTC."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, float) else None
    if len(cell) in (15, 19) and (named := _IN_A_NAME.fullmatch(cell)):
        cell = "{}-{}-{} {}:{}:{}".format(*named.groups())
    with suppress(ValueError):
        return float(cell.replace(".", "") if has_commas and _POINTED_THOUSANDS.fullmatch(cell) else cell)
    if not (text := cell.strip()) or len(text) > 40:
        return None
    if match := _DURATION.fullmatch(text):
        return sum(float(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    with suppress(ValueError, OverflowError):
        date = datetime.fromisoformat(text.replace("/", "-"))
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    if text[:3].isalpha() and text.count(":") == 2:  # This is how `time.ctime` spells a date.
        with suppress(ValueError):
            return datetime.strptime(text, "%a %b %d %H:%M:%S %Y").replace(tzinfo=UTC).timestamp()
    text = re.sub(r"[\s']|s$", "", text).replace("\N{MINUS SIGN}", "-")
    if "," in text:
        is_grouped = not has_commas and _THOUSANDS.fullmatch(text)
        text = text.replace(",", "") if is_grouped else text.replace(".", "").replace(",", ".")
    with suppress(ValueError):
        return float(text)
    return None
