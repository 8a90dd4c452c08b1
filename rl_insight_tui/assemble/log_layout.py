"""Where a log's timers lie: steps end to end, and each step's stacked timers end to end in their parent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.frameworks.timers import Timer, TimerLog


@dataclass(frozen=True, eq=False)
class Placed:
    """A timer, or what its children leave of it, in every step of the log."""

    timer: Timer
    starts_ns: Ints  # from the start of the first step
    took_ns: Ints
    phase: str | None = None


def placed_timers(log: TimerLog) -> list[Placed]:
    """The whole step first, and a parent before its children."""
    whole_ns = log.lengths_ns
    placed = [Placed(log.whole, whole_ns.cumsum() - whole_ns, whole_ns)]
    for parent in placed:
        key, from_ns, room_ns = parent.timer.key, parent.starts_ns, parent.took_ns
        children = [
            timer for timer in log.children(None if parent.timer is log.whole else key) if timer.stacked
        ]
        # Rounding and smoothing can make the parts a little longer than their whole.
        end_ns, scale = from_ns + room_ns, np.ones(1)
        if any(timer.basis != "exact" for timer in children):
            scale = np.minimum(1, room_ns / np.maximum(sum(timer.spent for timer in children), 1))
        for timer in children:
            took_ns = np.minimum((timer.spent * scale).round().astype(np.int64), end_ns - from_ns)
            placed.append(Placed(timer, from_ns, took_ns, timer.phase))
            from_ns = from_ns + took_ns
    return placed


def step_parts(log: TimerLog, phase_of: Callable[[Timer], str | None] = lambda t: t.phase) -> list[Placed]:
    """Stretches that fill every step and never overlap, in order. Each has one phase, or none."""
    placed = placed_timers(log)

    def parts(own: Placed, phase: str | None) -> Iterator[Placed]:
        key, phase = None if own.timer is log.whole else own.timer.key, phase_of(own.timer) or phase
        children = [each for each in placed[1:] if each.timer.parent == key]
        inner = [part for child in children for part in parts(child, phase)]
        if all(part.phase == phase for part in inner) and (phase or key):
            inner = []
        yield from inner
        used_ns = sum((part.took_ns for part in inner), np.zeros_like(own.took_ns))
        yield Placed(own.timer, own.starts_ns + used_ns, own.took_ns - used_ns, phase)

    return list(parts(placed[0], None))
