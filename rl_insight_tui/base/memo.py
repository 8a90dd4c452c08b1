"""Results that are kept for as long as what they describe."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

_Owner = TypeVar("_Owner")
_Result = TypeVar("_Result")


def once_each(compute: Callable[[_Owner], _Result]) -> Callable[[_Owner], _Result]:
    """Unlike `functools.cache`, this lets go of the runs that `--follow` replaces."""
    key = f"{compute.__module__}.{compute.__qualname__}"

    @wraps(compute)
    def lookup(owner: _Owner) -> _Result:
        known = vars(owner)
        if key not in known:
            known[key] = compute(owner)
        return cast(_Result, known[key])

    return lookup
