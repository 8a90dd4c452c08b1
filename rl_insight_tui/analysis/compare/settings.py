"""The settings in which runs differ. One that a run did not state is unknown, and so no difference."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from rl_insight_tui.frameworks.settings import Value

_LEAST_LETTERS = 6  # A last part that is shorter, such as `n` or `name`, needs the one before it.


def differing(settings: Iterable[Mapping[str, Value]]) -> dict[str, Counter[Value]]:
    """Counts, for each setting that has several values, how many runs have each."""
    counts: defaultdict[str, Counter[Value]] = defaultdict(Counter)
    for own in settings:
        for key, value in own.items():
            counts[key][value] += 1
    return {key: each for key, each in counts.items() if len(each) > 1}


def usual_value(counts: Counter[Value]) -> list[Value]:
    """Returns the value that more runs have than any other, if there is one."""
    (value, most), (_, second) = counts.most_common(2)
    return [value] if most > second else []


def unusual(
    own: Mapping[str, Value], counts: Mapping[str, Counter[Value]], usual: Mapping[str, list[Value]]
) -> list[str]:
    """Returns the settings that set one run apart from most, the rarest first."""
    keys = [key for key, value in own.items() if key in counts and value not in usual[key]]
    return sorted(keys, key=lambda key: counts[key][own[key]])


def short_keys(keys: Iterable[str]) -> dict[str, str]:
    """Returns the shortest end of each dotted key that no other has."""
    ends = {key: [key.split(".", at)[-1] for at in range(key.count("."), -1, -1)] for key in keys}
    uses = Counter(end for own in ends.values() for end in own)
    return {
        key: next((end for end in own if uses[end] == 1 and len(end) >= _LEAST_LETTERS), key)
        for key, own in ends.items()
    }
