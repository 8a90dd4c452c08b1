"""The timeline that a log's timers imply."""

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.formats.model import (
    NO_LINK,
    Attachment,
    Batch,
    Identity,
    Kind,
    Label,
    Reading,
    RecordedRange,
    Recording,
)
from rl_insight_tui.frameworks.timers import ATTACHMENT, MAX_TIME_NS, TimerLog


def reconstruct(log: TimerLog, format_name: str) -> Reading:
    """Lays the steps end to end, and each step's stacked timers end to end inside their parent."""
    whole_ns = log.lengths_ns
    starts_ns = whole_ns.cumsum() - whole_ns
    placed = [(log.whole, starts_ns, whole_ns)]
    for parent, from_ns, room_ns in placed:
        children = [t for t in log.children(None if parent is log.whole else parent.key) if t.stacked]
        # Rounding and smoothing can make the parts a little longer than their whole.
        end_ns, asked_ns = from_ns + room_ns, sum((timer.spent for timer in children), np.zeros(len(room_ns)))
        is_exact = all(timer.basis == "exact" for timer in children)
        scale = 1.0 if is_exact else np.minimum(1, room_ns / np.maximum(asked_ns, 1))
        for timer in children:
            took_ns = np.minimum((timer.spent * scale).round().astype(np.int64), end_ns - from_ns)
            placed.append((timer, from_ns, took_ns))
            from_ns = from_ns + took_ns
    labels = [Label(timer.name, Kind.ANNOTATION, "timers") for timer, _, _ in placed]
    steps = ints(log.steps)
    # The loader takes a time that is weeks from the rest of its capture for damage.
    parts = starts_ns // MAX_TIME_NS
    for part in np.unique(parts):
        base_ns = int(starts_ns[parts == part][0]) - 1  # and a time of 0 for a missing one
        recorded = []
        for number, (timer, from_ns, took_ns) in enumerate(placed):
            rows = (parts == part) & (took_ns > 0)
            if not rows.any():
                continue
            start_ns, duration_ns = from_ns[rows] - base_ns, took_ns[rows]
            record = msgspec.json.encode([{"args": {"timer": timer.key, "basis": timer.basis}}])
            label, link, first = (np.full_like(start_ns, each) for each in (number, NO_LINK, 0))
            yield Batch(start_ns, duration_ns, label, link, first, record)
            if timer.phase or timer is log.whole:
                bounds = np.array([start_ns, start_ns + duration_ns, steps[rows]]).T.tolist()
                recorded += [RecordedRange(timer.phase, *each) for each in bounds]
        yield Recording(
            format_name, labels, Identity(lane="log"), base_ns, recorded=recorded, reconstructed=True
        )
    yield Attachment(ATTACHMENT, log)
