"""A loaded capture: its overview in memory, and its events a read away."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import NO_TIME, Intervals
from rl_insight_tui.base.problems import InputError, Problem
from rl_insight_tui.formats.model import MeasuredClock
from rl_insight_tui.frameworks.framework import PathFacts
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.cache.opened_files import are_current
from rl_insight_tui.loader.cache.shard import (
    Block,
    BlocksByKind,
    CaptureSummary,
    CorruptShard,
    IntervalColumns,
    Ranges,
    ShardReader,
    Value,
    open_shard,
)
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.loader.workers.indexing import write_shard

_mended: dict[Path, Path] = {}  # where shards were rebuilt when the cache could not take them


@dataclass(frozen=True, eq=False)
class Capture:
    path: str
    facts: PathFacts
    summary: CaptureSummary
    shard: Path
    offset_ns: int  # turns the times of `summary`, `work` and `ranges` into epoch times
    ranges: Ranges
    source: Source
    clock: MeasuredClock | None = None  # of its host at the time, where the run alone could not tell
    max_holes: int | None = None  # see holes.py

    @property
    def start_ns(self) -> int:
        return self.summary.start_ns + self.offset_ns

    @property
    def end_ns(self) -> int:
        return self.summary.end_ns + self.offset_ns

    @property
    def host(self) -> str | None:
        return self.summary.identity.host or self.facts.host

    @property
    def pid(self) -> int | None:
        return self.summary.identity.pid if self.facts.pid is None else self.facts.pid

    @property
    def world_size(self) -> int | None:
        return self.facts.world_size or self.summary.identity.world_size

    def work(self) -> list[Intervals]:
        """Returns compute, comm and copy, which may overlap.

        They are read anew each time, since the lane holds a copy.
        """
        with self.stored() as shard:
            work = [Intervals(*shard.columns(block, IntervalColumns)) for block in self.summary.work]
        if self.max_holes is None:
            return work
        unknown = self.unknown()
        return [each - unknown for each in work]

    def unknown(self) -> Intervals:
        """Returns the time whose state the capture cannot tell, as where records were lost."""
        if not self.summary.unknown:
            return NO_TIME
        with self.stored() as shard:
            holes = Intervals(*shard.columns(self.summary.unknown, IntervalColumns))
        if self.max_holes is None:
            return holes
        # Holes are joined across the shortest stretches between them, so that no lost time looks idle.
        between_ns = holes.starts[1:] - holes.ends[:-1]
        kept = np.sort(np.argsort(-between_ns, kind="stable")[: self.max_holes - 1])
        return Intervals(holes.starts[np.append(0, kept + 1)], holes.ends[np.append(kept, -1)])

    @contextmanager
    def stored(self) -> Iterator[ShardReader]:
        with closing(_MendingReader(self.shard, self.source)) as reader:
            yield reader

    @property
    def attachments(self) -> "Attachments":
        return Attachments(self.source, self.shard, self.summary.attachments)


class Attachments(msgspec.Struct, frozen=True, eq=False):
    """What a source holds besides captures."""

    source: Source
    shard: Path
    blocks: BlocksByKind

    def read(self, kind: str, value_type: type[Value]) -> list[Value]:
        if kind not in self.blocks:
            return []
        with closing(_MendingReader(self.shard, self.source)) as reader:
            return [reader.value(block, value_type) for block in self.blocks[kind]]


class _MendingReader(ShardReader):
    """A reader that makes its shard again on demand.

    Loading checks only the overview, and any process may evict a shard.
    """

    def __init__(self, shard: Path, source: Source) -> None:
        self._shard, self._source = shard, source
        try:
            super().__init__(open_shard(_mended.get(shard, shard)))
        except OSError:
            super().__init__(self._rebuild())

    def bytes(self, block: Block) -> bytes:
        try:
            return super().bytes(block)
        except (OSError, CorruptShard):
            self.close()
            self._file = self._rebuild()
            return super().bytes(block)

    def close(self) -> None:
        self._file.close()

    def _rebuild(self) -> BinaryIO:
        """Makes the shard again.

        The same source gives the same blocks, so the summaries in memory still fit.
        """
        source, shard = self._source, self._shard
        try:
            if source.shard_name() == shard.name:
                try:
                    write_shard(source.shown_path, source.readable_files(), shard, lambda: None)
                except OSError:
                    shard = cache.scratch_folder() / shard.name
                    write_shard(source.shown_path, source.readable_files(), shard, lambda: None)
                    _mended[self._shard] = shard
                return open_shard(shard)
            cause = "the file has changed since"
        except OSError as error:
            cause = error.strerror or str(error)
        with suppress(OSError):  # or a shard from another node would fail in every later load too
            self._shard.unlink()
        message = f"{source.shown_path}: its cached events are lost ({cause}); open the run again"
        raise InputError("cache_lost", message)


def read_shard(
    source: Source, shard: Path, is_old: bool
) -> tuple[list[Capture], list[Attachments], list[Problem]]:
    """Raises OSError or CorruptShard if the shard must be made again."""
    with open_shard(shard) as file:
        reader = ShardReader(file)
        header = reader.header()
        if is_old and not are_current(header.opened):
            raise CorruptShard("a file that its reader opened has changed")
        captures = []
        for summary in header.summaries:
            for block in summary.work:
                reader.bytes(block)  # damage is best found now, while any source can still be indexed again
            ranges, facts, own = reader.value(summary.ranges, Ranges).compact(), source.facts, source
            if export_origin := summary.identity.export_origin:  # an export knows what its first path said
                facts = PathFacts(
                    replica=export_origin.replica,
                    step=export_origin.step,
                    stage=export_origin.stage,
                    framework=export_origin.framework,
                    pipeline_stage=export_origin.pipeline_stage,
                    data_parallel_rank=export_origin.data_parallel_rank,
                )
                own = source.part(export_origin.origin)
            clock = export_origin.clock if export_origin else None
            captures.append(
                Capture(own.shown_path, facts, summary, shard, summary.base_ns or 0, ranges, own, clock)
            )
    loose = [Attachments(source.part(origin), shard, blocks) for origin, blocks in header.attachments.items()]
    return captures, loose, header.problems
