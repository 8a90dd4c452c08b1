"""Numbers as other programs write them."""

from decimal import Decimal


def whole_number(value: object) -> int | None:
    """Returns a non-negative integer that a producer may have quoted or given a point, or else None."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        value = int(value)
    elif isinstance(value, float) and value.is_integer():
        value = int(Decimal(repr(value)))  # the digits as written, not the float's
    return value if type(value) is int and 0 <= value < 2**63 else None
