"""The threads of a lane in a Chrome trace.

Perfetto drops a slice that partly overlaps another on its thread. Kernels on one stream do that, as do
annotations and Python frames, and two captures of a lane. So a track gets as many threads as it needs.
"""

import polars as pl


class Threads:
    def __init__(self, *own: str) -> None:
        self.names = list(own)  # by number
        self._busy_until_ns: dict[str, dict[int, int]] = {}

    def take(self, track: str, start_ns: int, end_ns: int) -> int:
        """A thread of the track that has nothing from `start_ns` on."""
        busy_until_ns = self._busy_until_ns.setdefault(track, {})
        number = next((n for n, until_ns in busy_until_ns.items() if until_ns <= start_ns), len(self.names))
        if number == len(self.names):
            self.names.append(track)
        busy_until_ns[number] = end_ns
        return number

    def with_thread(self, events: pl.DataFrame) -> pl.DataFrame:
        """All the events of one capture, each with its `thread`."""
        ordered = events.select("track", "start_ns", "end_ns").with_row_index()
        ordered = ordered.sort("start_ns", "end_ns", descending=[False, True], maintain_order=True)
        layered = ordered.with_columns(layer=pl.Series(_layers(ordered), dtype=pl.Int64)).sort("index")
        parts = layered.group_by("track", "layer", maintain_order=True).agg(
            pl.min("start_ns"), pl.max("end_ns")
        )
        parts = parts.sort(pl.int_range(pl.len()).min().over("track"), "layer")
        numbers = [self.take(track, start_ns, end_ns) for track, _, start_ns, end_ns in parts.rows()]
        parts = parts.with_columns(thread=pl.Series(numbers, dtype=pl.Int64))
        return events.with_columns(layered.join(parts, ["track", "layer"], maintain_order="left")["thread"])


def _layers(ordered: pl.DataFrame) -> list[int]:
    """For each event, the first layer of its track in which it nests."""
    open_ends_ns: dict[str, list[list[int]]] = {}
    events = ordered.select("track", "start_ns", "end_ns").iter_rows()
    return [_place(open_ends_ns.setdefault(track, []), *times_ns) for track, *times_ns in events]


def _place(stacks: list[list[int]], start_ns: int, end_ns: int) -> int:
    """Each layer is a stack of the ends of its open events."""
    for layer, stack in enumerate(stacks):
        while stack and stack[-1] <= start_ns:
            stack.pop()
        if not stack or end_ns <= stack[-1]:
            stack.append(end_ns)
            return layer
    stacks.append([end_ns])
    return len(stacks) - 1
