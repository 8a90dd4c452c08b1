"""Microseconds, as profilers write them, to exact integer nanoseconds."""

import struct
from contextlib import suppress
from decimal import Decimal, DecimalException
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Ints, ints

BAD_TIME = -1  # negative times and durations are left out, and counted, when a capture is digested
EARLIEST_EPOCH_NS = 10**17  # 1973: a time before this counts from some base
MAX_TIME_NS = 2**62 - 1  # so that a start plus a duration cannot overflow

# Below this many microseconds (102 days) a float64 is within half a nanosecond of the text.
_EXACT_FLOAT_US = 2.0**43
# How producers write epoch times: 16 digits, and perhaps a point and up to three more.
_POINT, _EPOCH_CHARS = 16, 20
_PLACES_NS = np.array([*(10**power for power in range(18, 2, -1)), 0, 100, 10, 1, 0])
_LOWEST, _HIGHEST = (
    np.frombuffer(text, np.uint8) for text in (b"0000000000000000.000,", b"3999999999999999.999,")
)


def as_array(values: list[Any]) -> NDArray[Any]:
    """Returns `np.array(values)`, with a quicker way for the usual list of plain numbers."""
    if values and type(values[0]) is str:
        return np.empty(0, str)  # texts are parsed from the list
    code = {int: "q", float: "d"}.get(type(values[0])) if values else None
    if code:
        with suppress(struct.error):
            return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)
    return np.array(values)


def loses_digits(array_us: NDArray[Any]) -> bool:
    """Whether decoding these times as floats may have rounded them."""
    if array_us.dtype.kind == "f":
        return bool(array_us.max(initial=0) >= _EXACT_FLOAT_US)
    return array_us.dtype.kind == "O"


def micros_to_ns(values_us: list[Any], array_us: NDArray[Any]) -> Ints:
    """Converts microseconds to nanoseconds.

    `array_us` is `as_array(values_us)`, whose type says if they are integers, floats or text.
    """
    if array_us.dtype.kind not in "if":
        try:
            return texts_to_ns(values_us)
        except TypeError:  # numbers among the texts
            return texts_to_ns(list(map(str, values_us)))
    if array_us.dtype.kind == "i" and array_us.view(np.uint64).max(initial=0) < MAX_TIME_NS // 1000:
        return ints(array_us * 1000)
    valid = (array_us >= 0) & (array_us < MAX_TIME_NS // 1000)
    safe_us = np.where(valid, array_us, 0)
    whole_us = safe_us.astype(np.int64)
    times_ns = whole_us * 1000
    if array_us.dtype.kind == "f":
        times_ns += np.rint((safe_us - whole_us) * 1000).astype(np.int64)
    return np.where(valid, times_ns, BAD_TIME)


def texts_to_ns(texts_us: list[str]) -> Ints:
    joined = ",".join([*texts_us, ""])
    if not joined.isascii() or "\0" in joined:
        return ints([text_to_ns(text) for text in texts_us])
    width = _EPOCH_CHARS + 1
    if len(joined) == width * len(texts_us):  # every text has all three decimals, as Ascend writes them
        digits = np.frombuffer(joined.encode(), np.uint8).reshape(-1, width) - _LOWEST
        if (digits <= _HIGHEST - _LOWEST).all():
            return ints(digits @ _PLACES_NS)
    # A row for each place, padded with zero bytes. One place more shows a text that is too long.
    chars = np.array(texts_us, f"S{width}").view(np.uint8).reshape(-1, width).T.copy()
    digits, is_padding = chars - np.uint8(ord("0")), chars == 0
    is_usual = (digits[:_POINT] < 10).all(axis=0) & (digits[0] < 4) & is_padding[-1]  # below MAX_TIME_NS
    is_usual &= is_padding[_POINT] | (chars[_POINT] == ord("."))
    is_usual &= ((digits[_POINT + 1 :] < 10) | is_padding[_POINT + 1 :]).all(axis=0)
    times_ns: Ints = np.einsum("p,pt->t", _PLACES_NS, digits * ~is_padding)
    others = np.flatnonzero(~is_usual)
    times_ns[others] = [text_to_ns(texts_us[row]) for row in others.tolist()]
    return times_ns


def text_to_ns(text: str, unit_ns: int = 1000) -> int:
    try:
        value = Decimal(text)
        time_ns = round(value * unit_ns) if value.adjusted() < 19 else BAD_TIME
    except (ValueError, DecimalException, OverflowError):
        return BAD_TIME
    return time_ns if 0 <= time_ns <= MAX_TIME_NS else BAD_TIME
