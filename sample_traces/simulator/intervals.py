"""Plain arithmetic on half-open intervals of nanoseconds."""

from collections.abc import Iterable

Interval = tuple[int, int]


def union(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start_ns, end_ns in sorted(intervals):
        if merged and start_ns <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end_ns))
        else:
            merged.append((start_ns, end_ns))
    return merged


def covered_ns(intervals: Iterable[Interval]) -> int:
    return sum(end_ns - start_ns for start_ns, end_ns in union(intervals))


def subtract(kept: list[Interval], removed: list[Interval]) -> list[Interval]:
    """The parts of `kept` outside `removed`. Both must come from `union`."""
    pieces: list[Interval] = []
    index = 0
    for start_ns, end_ns in kept:
        while index < len(removed) and removed[index][0] < end_ns:
            cut_start_ns, cut_end_ns = removed[index]
            if cut_start_ns > start_ns:
                pieces.append((start_ns, cut_start_ns))
            start_ns = max(start_ns, cut_end_ns)
            if cut_end_ns > end_ns:
                break
            index += 1
        if start_ns < end_ns:
            pieces.append((start_ns, end_ns))
    return pieces
