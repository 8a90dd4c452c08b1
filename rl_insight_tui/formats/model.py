"""What every reader yields: batches of events, then the recording that they belong to."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import IntEnum
from itertools import islice
from pathlib import Path
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import msgspec
import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.problems import ProblemLog, Severity

NO_LINK = -1
FOREIGN = "not a profile in a format that we read"
EVERYTHING = (0, 2**62 - 1)  # as a stretch of `Recording.unknown`: the whole capture


class Kind(IntEnum):
    """What an event is, whoever recorded it. docs/architecture.md describes each."""

    COMPUTE = 0
    COMM = 1
    COPY = 2
    DEVICE_OTHER = 3
    DEVICE_ANNOTATION = 4
    VENDOR_COMPUTE = 5
    VENDOR_COMM = 6
    VENDOR_OTHER = 7
    OPERATOR = 8
    HOST_COMM = 9
    LAUNCH = 10
    PYTHON = 11
    ANNOTATION = 12
    COMM_ANNOTATION = 13
    STEP = 14
    PROFILER = 15
    INSTANT = 16
    COUNTER = 17
    OTHER = 18
    OVERHEAD = 19


DEVICE_WORK = (Kind.COMPUTE, Kind.COMM, Kind.COPY)
ON_DEVICE = tuple(kind for kind in Kind if kind <= Kind.VENDOR_OTHER)


class Label(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What many events share. Events hold an index into the recording's labels."""

    name: str
    kind: Kind
    track: str


class Collective(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What a trace says about one communication event."""

    op: str | None = None
    group: str | None = None
    group_ranks: str | None = None
    group_size: int | None = None
    sequence: int | None = None
    elements: int | None = None
    dtype: str | None = None
    in_bytes: int | None = None  # of this rank's buffers
    out_bytes: int | None = None
    direction: str | None = None  # "send" or "recv"
    peer: int | None = None  # a global rank; but gloo counts within the call's group, and does not name it
    transit_ns: int | None = None  # the part in which data moved, by the vendor's own analysis


class Batch(msgspec.Struct):
    """The columns of a few thousand events, in any order. Times leave out `Recording.base_ns`."""

    start_ns: Ints
    duration_ns: Ints
    label: Ints
    link: Ints  # shared by a device event and the host event that launched it, or NO_LINK
    record: Ints  # the event's index in `records`
    records: bytes  # a JSON array of objects, whose "args" are the events' arguments
    collectives: dict[int, Collective] = {}  # by row
    packed: bytes = b""  # `records` as the cache stores them, if a helper process has done that
    answered: list[int] = []  # further links of launches whose work is in this batch


class MeasuredClock(msgspec.Struct, frozen=True):
    """How far a lane's clock was off, as its collectives showed."""

    reference: str  # the host or lane that it was compared with
    offset_ns: int  # positive: ahead of the reference
    error_ns: int
    corrected: bool = False


class ExportOrigin(msgspec.Struct, frozen=True):
    """Where a capture stood in the run that was exported, and what its path said."""

    position: int
    replica: int | None = None
    step: int | None = None
    stage: str | None = None
    origin: str = ""  # of the log that it was reconstructed from, as in `Attachment`
    framework: str | None = None
    pipeline_stage: int | None = None
    data_parallel_rank: int | None = None
    clock: MeasuredClock | None = None
    # Of its lane, on the capture's own clock. None: not stored.
    profiler_time: list[tuple[int, int]] | None = None
    end_ns: int | None = None  # on the capture's own clock. Events after its profiler stopped lie beyond


class Identity(msgspec.Struct, frozen=True):
    """What the content of a capture says about its process."""

    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    pid: int | None = None
    device_name: str | None = None
    groups: dict[str, list[int]] = {}  # process group name to its ranks
    # A format that knows who is who names both, and captures with the same `lane` then share one.
    lane: str | None = None
    pool: str | None = None
    export_origin: ExportOrigin | None = None


class RecordedRange(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A phase that the reader knows. With no name, it only gives its step to the time that it covers."""

    name: str | None
    start_ns: int
    end_ns: int
    step: int | None = None  # None: inferred from the order of phases
    step_inferred: bool = False


class Attachment(msgspec.Struct, frozen=True):
    """A piece of data that is not events, such as a log's timers.

    It is read back only on demand. Exports keep it, in the form that `exported/extras.py` defines.
    """

    kind: str
    value: object  # anything that msgspec can encode
    # In an export, the path of the file that it came from. It then belongs to no recording.
    origin: str = ""


class Recording(msgspec.Struct):
    """Closes a capture: it owns the batches since the previous recording."""

    format: str
    labels: list[Label]
    identity: Identity
    base_ns: int | None = None  # None: the times are absolute, or the base was lost
    partial: bool = False
    recorded: list[RecordedRange] = msgspec.field(
        default_factory=list
    )  # replaces the search for phases in ranges and paths
    nested: bool = False  # `recorded` are raw ranges, of which the outermost become phases and steps
    reconstructed: bool = False  # laid out from durations alone, so on no real clock
    # Starts and ends of the stretches whose state the file cannot tell, whatever events lie in them.
    unknown: list[tuple[int, int]] = []
    zero_is_unplaced: bool = False  # the producer writes 0 for a time that it could not place


# An attachment belongs to the recording that follows it, or with none, to the source alone.
Reading: TypeAlias = Iterator[Batch | Attachment | Recording]


class Prepared(msgspec.Struct, array_like=True):
    """A run of events that a helper process has parsed. See io/read_ahead.py."""

    signatures: list[tuple[Any, ...]]  # what labels are numbered by: those that the helper has not yet sent
    columns: bytes  # the labels are positions among all the signatures that it has sent
    collectives: dict[int, Collective]
    text: tuple[int, int] = (0, 0)  # its size and checksum
    packed: bytes = b""
    answered: list[int] = []


Preparing: TypeAlias = Callable[[bytes], Prepared | None]  # None: the run needs those around it


class Helpers(Protocol):
    """Processes that help to read one large file."""

    def answers(self, path: Path, start: Callable[[], Preparing]) -> Iterator[tuple[int, Prepared] | None]:
        """Yields, for each piece of the text, a helper's number and the run that ends there, if one prepared
        it.

        `start` is a name in a module, which each helper calls once.
        """


class Format(msgspec.Struct, frozen=True):
    name: str
    matches: Callable[[Path, bytes], bool]  # given the start of the content, decompressed
    read: Callable[[Path, ProblemLog], Reading]
    read_with_helpers: Callable[[Path, ProblemLog, Helpers], Reading] | None = None  # yields the same


Key = TypeVar("Key", bound=Hashable)


class Numbering(dict[Key, int], Generic[Key]):
    """A dictionary that numbers its keys in order of first sight, at the speed of a lookup."""

    def __missing__(self, key: Key) -> int:
        self[key] = number = len(self)
        return number

    def numbers(self, keys: Iterable[Key], count: int) -> Ints:
        return np.fromiter(map(self.__getitem__, keys), np.int64, count)

    def newest(self, count: int) -> list[Key]:
        return list(islice(reversed(self), count))[::-1]


def note_devices(count: int, problems: ProblemLog) -> None:
    if count > 1:
        message = f"its work ran on {count} devices; its lane counts as busy whenever one of them is"
        problems.add("several_devices", message, Severity.NOTE)
