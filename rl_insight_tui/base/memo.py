"""Results that are kept for as long as what they describe."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

_Owner = TypeVar("_Owner")
_Result = TypeVar("_Result")


def once_each(compute: Callable[[_Owner], _Result]) -> Callable[[_Owner], _Result]:
    """Unlike `functools.cache`, this lets go of the runs that `--follow` replaces."""
    known: WeakKeyDictionary[_Owner, _Result] = WeakKeyDictionary()

    @wraps(compute)
    def lookup(owner: _Owner) -> _Result:
        if owner not in known:
            known[owner] = compute(owner)
        return known[owner]

    return lookup
