"""Words and numbers as people read them."""

from collections.abc import Collection, Iterable
from decimal import Decimal
from itertools import groupby

from rl_insight_tui.base.memo import regex

# Control characters drive terminals, bidi controls reorder text, and surrogates cannot be encoded.
_UNSAFE = regex("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

TIME_UNITS_NS = {"s": 10**9, "ms": 10**6, "µs": 10**3, "ns": 1}
_DURATION_UNITS_NS = {"h": 3600 * 10**9, **TIME_UNITS_NS}
_MINUTE_NS, _HOUR_NS = 60 * 10**9, 3600 * 10**9
CLOCK_FROM_NS = 10 * _MINUTE_NS  # beyond this, nobody counts in seconds
_CLOCK = regex(r"(?:(\d{1,9}(?:\.\d{1,9})?) ?h)? ?(?:(\d{1,9}(?:\.\d{1,9})?) ?m(?:in)?(?!s))? ?(.*)")
_TIME = regex(r"(\d{1,19}(?:\.\d{0,12})?|\.\d{1,12})\s*([nuµm]?s|)")


def printable(text: str) -> str:
    """Returns input text with everything that could act on a terminal replaced."""
    return text if text.isprintable() else _UNSAFE.sub("\ufffd", text)


def duration(time_ns: float | None) -> str:
    """Words a time with three significant digits, in the largest unit that fits."""
    if time_ns is None:
        return "-"
    for unit, unit_ns in _DURATION_UNITS_NS.items():
        value = time_ns / unit_ns
        if abs(value) >= 0.9995:
            decimals = 0 if abs(value) >= 99.95 or unit_ns == 1 else 1 if abs(value) >= 9.995 else 2
            return f"{value:.{decimals}f} {unit}"
    return "0"


def change(delta_ns: int) -> str:
    return f"{'+' if delta_ns > 0 else ''}{duration(delta_ns)}"


def instant(time_ns: int, resolution_ns: int, largest_ns: int | None = None) -> str:
    """Words a time with just the decimals that tell it from one `resolution_ns` away.

    The unit suits `largest_ns`, so that the labels of one ruler share it.
    """
    size_ns = abs(time_ns if largest_ns is None else largest_ns)
    if size_ns >= CLOCK_FROM_NS:
        return ("-" if time_ns < 0 else "") + _clock(abs(time_ns), resolution_ns, size_ns)
    unit, unit_ns = next((item for item in TIME_UNITS_NS.items() if size_ns >= item[1]), ("s", 10**9))
    decimals = max(0, len(str(unit_ns)) - len(str(max(resolution_ns, 1)))) if size_ns else 0
    whole, part = divmod(abs(time_ns), unit_ns)
    digits = str(unit_ns + part)[1 : 1 + decimals]
    return f"{'-' if time_ns < 0 else ''}{whole}{'.' if digits else ''}{digits} {unit}"


def _clock(time_ns: int, resolution_ns: int, size_ns: int) -> str:
    """Words a time as `2h`, `1h20m` or `12m05.3s`."""
    hours, minutes = divmod(time_ns // _MINUTE_NS, 60)
    if size_ns >= _HOUR_NS and resolution_ns % _HOUR_NS == 0 < resolution_ns:
        return f"{hours}h"
    text = f"{hours}h{minutes:02}m" if size_ns >= _HOUR_NS else f"{minutes}m"
    if resolution_ns >= _MINUTE_NS:
        return text
    whole, point, decimals = instant(time_ns % _MINUTE_NS, resolution_ns, 10**9)[:-2].partition(".")
    return f"{text}{whole:0>2}{point}{decimals}s"


def parse_time_ns(text: str, default_unit: str = "") -> int | None:
    """Parses a time such as `1.5s`, `200 ms`, `50us` or `1h20m`."""
    hours, minutes, rest = clock.groups() if (clock := _CLOCK.fullmatch(text.strip())) else (None, None, "")
    time_ns = Decimal(hours or 0) * _HOUR_NS + Decimal(minutes or 0) * _MINUTE_NS
    if rest or not (hours or minutes):
        match = _TIME.fullmatch(rest)
        unit_ns = match and TIME_UNITS_NS.get(match[2].replace("us", "µs") or default_unit)
        if not (match and unit_ns):
            return None
        time_ns += Decimal(match[1]) * unit_ns
    return min(int(time_ns), 2**62)


def percent(part: float | None, whole: float | None = 1.0) -> str:
    """Words a share that reads 0% or 100% only when it is exactly that."""
    if part is None or not whole:
        return "-"
    share = 100 * part / whole
    if 0 < share < 1:
        return "<1%"
    return ">99%" if 99 < share < 100 else f"{share:.0f}%"


def byte_size(size_bytes: float) -> str:
    for unit, unit_bytes in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= unit_bytes:
            return f"{size_bytes / unit_bytes:.1f} {unit}"
    return f"{size_bytes:.0f} B"


def size_text(size_bytes: int | None, sign: str = "") -> str:
    """Words a size in binary units, as torch and nvidia-smi give memory."""
    if size_bytes is None:
        return "-"
    for unit, unit_bytes in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if (size := abs(size_bytes) / unit_bytes) >= 1:
            return f"{size_bytes / unit_bytes:{sign}.{2 if size < 99.995 else 1}f} {unit}"
    return f"{size_bytes:{sign if size_bytes else ''}} B"


def many(noun: str) -> str:
    return f"{noun}es" if noun.endswith("tch") else f"{noun}s"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else many(noun)}"


def number_ranges(numbers: Iterable[int]) -> str:
    """Words numbers as `0,4-7`, the spelling that --ranks and --steps take."""
    pieces = []
    for _, group in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in group]
        pieces.append(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}")
    return ",".join(pieces)


def numbered(noun: str, numbers: Collection[int]) -> str:
    """Words numbers as `step 2` or `steps 1-3`. A long list gives its ends and its count."""
    text = number_ranges(numbers)
    if text.count(",") >= 6:
        text = f"{min(numbers)}…{max(numbers)} ({len(numbers):,})"
    return f"{many(noun) if len(numbers) > 1 else noun} {text}" if noun else text


def rate(per_second: float) -> str:
    """Words a speed with three digits, or with all of its whole ones."""
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"
