"""A loaded capture: its overview in memory, and its events a read away."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rl_insight_tui.base.intervals import Intervals
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.loader.discover import Source
from rl_insight_tui.loader.paths import PathFacts
from rl_insight_tui.loader.shard import CorruptShard, Digest, Header, Ranges, ShardReader, open_shard


@dataclass(frozen=True, eq=False)
class Capture:
    path: str
    facts: PathFacts
    digest: Digest
    shard: Path
    offset_ns: int  # turns the times of `digest`, `work` and `ranges` into epoch times
    work: tuple[Intervals, Intervals, Intervals]  # compute, comm and copy, which may overlap
    ranges: Ranges

    @property
    def start_ns(self) -> int:
        return self.digest.start_ns + self.offset_ns

    @property
    def end_ns(self) -> int:
        return self.digest.end_ns + self.offset_ns

    @property
    def host(self) -> str | None:
        return self.digest.identity.host or self.facts.host

    @property
    def pid(self) -> int | None:
        return self.digest.identity.pid if self.facts.pid is None else self.facts.pid

    @contextmanager
    def stored(self) -> Iterator[ShardReader]:
        try:
            with open_shard(self.shard) as file:
                yield ShardReader(file)
        except (OSError, CorruptShard) as error:
            with suppress(OSError):
                self.shard.unlink()
            message = (
                f"{self.path}: its cached events were damaged or removed; open the run again to rebuild them"
            )
            raise InputError("cache_lost", message) from error


def read_captures(source: Source, shard: Path) -> tuple[list[Capture], Header]:
    """Raises OSError or CorruptShard if the shard must be made again."""
    with open_shard(shard) as file:
        reader = ShardReader(file)
        header = reader.header()
        captures = []
        for digest in header.digests:
            compute, comm, copy = (Intervals(*reader.columns(block, 2)) for block in digest.work)
            ranges = reader.value(digest.ranges, Ranges)
            work = (compute, comm, copy)
            captures.append(
                Capture(source.shown_path, source.facts, digest, shard, digest.base_ns or 0, work, ranges)
            )
        return captures, header
