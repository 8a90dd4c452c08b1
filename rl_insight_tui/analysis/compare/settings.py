"""The settings in which runs differ. One that a run did not state is unknown, and so no difference."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from statistics import median

from rl_insight_tui.frameworks.registry import FRAMEWORKS
from rl_insight_tui.frameworks.settings import Meaning, Value, is_paceless

CLEAR_LEAD = 1.05  # A smaller lead over the median run is within what two runs of one config differ by.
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
    """Returns the settings that set one run apart from most: those of pace first, and the rarest first."""
    keys = [key for key, value in own.items() if key in counts and value not in usual[key]]
    return sorted(keys, key=lambda key: (not bears_on_pace(key), counts[key][own[key]]))


@cache
def bears_on_pace(key: str) -> bool:
    return not any(is_paceless(key, each.settings.get(key, Meaning.OTHER)) for each in FRAMEWORKS)


def only_its(own: Mapping[str, Value], others: Sequence[Mapping[str, Value]]) -> list[str]:
    """Returns the settings in which a run differs from every other that states them."""
    stated = {key: [each[key] for each in others if key in each] for key in own}
    keys = [key for key, values in stated.items() if values and own[key] not in values]
    return sorted(keys, key=lambda key: (not bears_on_pace(key), len(set(stated[key]))))


def behind_lead(
    settings: Sequence[Mapping[str, Value]], speeds: Sequence[float], differ: Collection[str]
) -> list[str]:
    """Returns which of the settings that `differ` may explain the lead of the quickest run.

    Such a value is not that of most runs, and the runs that have it are clearly quicker than the rest.
    """
    leads = {}
    for key, value in settings[speeds.index(max(speeds))].items():
        if key not in differ or not bears_on_pace(key):
            continue
        stated = [(own[key], speed) for own, speed in zip(settings, speeds, strict=True) if key in own]
        same, rest = ([s for v, s in stated if (v == value) is wanted] for wanted in (True, False))
        if len(same) <= len(rest) and median(same) >= CLEAR_LEAD * median(rest) > 0:
            leads[key] = median(same) / median(rest)
    # Where one setting goes with the whole lead, another that goes with a small part of it is chance.
    return [
        key for key in sorted(leads, key=lambda key: -leads[key]) if leads[key] ** 2 > max(leads.values())
    ]


def short_keys(keys: Iterable[str]) -> dict[str, str]:
    """Returns the shortest end of each dotted key that no other has."""
    ends = {key: [key.split(".", at)[-1] for at in range(key.count("."), -1, -1)] for key in keys}
    uses = Counter(end for own in ends.values() for end in own)
    return {
        key: next((end for end in own if uses[end] == 1 and len(end) >= _LEAST_LETTERS), key)
        for key, own in ends.items()
    }
