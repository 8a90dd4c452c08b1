"""Results that are kept for as long as what they describe."""

import math
from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

_Owner = TypeVar("_Owner")
_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


def memoize(compute: Callable[[_Owner], _Result]) -> Callable[[_Owner], _Result]:
    """Unlike `functools.cache`, this lets go of the runs that `--follow` replaces."""
    key = f"{compute.__module__}.{compute.__qualname__}"

    @wraps(compute)
    def lookup(owner: _Owner) -> _Result:
        known = vars(owner)
        if key not in known:
            known[key] = compute(owner)
        return cast(_Result, known[key])

    return lookup


def memoize_by_key(
    compute: Callable[[_Owner, _Part], _Result],
    size: Callable[[_Result], int] = lambda result: 0,
    budget: float = math.inf,
) -> Callable[[_Owner, _Part], _Result]:
    """The same for each part of the owner, such as a run's lanes. Results past the budget are not kept."""
    key = f"{compute.__module__}.{compute.__qualname__}"

    @wraps(compute)
    def lookup(owner: _Owner, part: _Part) -> _Result:
        kept: dict[_Part, _Result] = vars(owner).setdefault(key, {})
        if part in kept:
            return kept[part]
        result = compute(owner, part)
        used = vars(owner)[f"{key}.used"] = vars(owner).get(f"{key}.used", 0) + size(result)
        if used <= budget:
            kept[part] = result
        return result

    return lookup
