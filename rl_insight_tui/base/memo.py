"""Results that are worked out on first use, and kept for as long as what they describe."""

import math
import re
from collections.abc import Callable
from functools import wraps
from typing import AnyStr, TypeVar, cast

from rl_insight_tui.base.machine import give_way

_Owner = TypeVar("_Owner")
_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


def memoize(compute: Callable[[_Owner], _Result]) -> Callable[[_Owner], _Result]:
    """Keeps a function's result on its argument.

    Unlike `functools.cache`, this lets go of the runs that `--follow` replaces.
    """
    key = f"{compute.__module__}.{compute.__qualname__}"

    @wraps(compute)
    def lookup(owner: _Owner) -> _Result:
        give_way()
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
    """Keeps a result for each part of the owner, such as a run's lanes.

    Past the budget, only the last stays.
    """
    key = f"{compute.__module__}.{compute.__qualname__}"

    @wraps(compute)
    def lookup(owner: _Owner, part: _Part) -> _Result:
        give_way()
        kept: dict[_Part, _Result] = vars(owner).setdefault(key, {})
        if part in kept:
            return kept[part]
        if part in (latest := vars(owner).get(f"{key}.latest", {})):
            return cast(_Result, latest[part])
        result = compute(owner, part)
        used = vars(owner)[f"{key}.used"] = vars(owner).get(f"{key}.used", 0) + size(result)
        if used <= budget:
            kept[part] = result
        else:
            vars(owner)[f"{key}.latest"] = {part: result}
        return result

    return lookup


class _LazyPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> object:
        """Python calls this only at a method's first use, so later uses cost nothing extra."""
        if name.startswith("_"):
            raise AttributeError(name)
        found = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return found


def regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Returns a pattern that is compiled on first use, since a command needs few of the hundreds.

    It has every method of a compiled pattern, but `re.search` does not take it, nor is it a match's `re`.
    """
    return cast(re.Pattern[AnyStr], _LazyPattern(pattern, flags))
