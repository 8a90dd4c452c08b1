"""The ending of a launch, and what shows it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from rl_insight_tui.loader.discovery.walk import Source


class State(StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    HUNG = "hung"
    STOPPED = "stopped"
    RUNNING = "running"
    UNKNOWN = "unknown"

    @property
    def is_bad(self) -> bool:
        return self in (State.FAILED, State.HUNG, State.STOPPED)


@dataclass(frozen=True)
class Evidence:
    """A line of a file, or a whole file. Its own text is read from the file only when asked for."""

    source: Source
    what: str  # This says in our own words what it shows.
    line: int | None = None  # It counts from 1.
    offset: int | None = None  # This is the line's first byte, in the decompressed text.
    rank: int | None = None

    @property
    def path(self) -> str:
        return self.source.shown_path


@dataclass(frozen=True)
class Blame:
    """What a launch's dumps and stacks say about who holds the others up."""

    is_stuck: bool  # Ranks wait for something that does not come. A dump of a healthy job says no.
    ranks: tuple[int, ...]  # They are to blame. It is empty where the evidence singles nobody out.
    certainty: Literal["sure", "likely", "none"]
    message: str  # These are whole sentences, which follow "It hung in step 7."
    evidence: tuple[Evidence, ...] = ()
    function: str | None = None  # The culprit stands in it.
    advice: str = ""


@dataclass(frozen=True)
class Ending:
    """How a launch ended. Every text is in our own words, so it may leave the user's terminal."""

    state: State = State.UNKNOWN
    cause: str | None = None
    step: int | None = None  # It was in progress.
    phase: str | None = None
    ranks: tuple[int, ...] = ()  # They are to blame.
    message: str = ""
    brief: str = ""  # These are a few words for a list of runs, such as "out of device memory".
    evidence: tuple[Evidence, ...] = ()  # The line that tells most comes first.
    checkpoint: int | None = None  # This is the step of the last good one.
    advice: str = ""
    commands: tuple[str, ...] = ()  # They would record what is missing, where nobody can be named.
    notes: tuple[str, ...] = ()
    survived: tuple[int, ...] = ()  # These steps printed an error and went on.
    memory_limit_bytes: int | None = None  # The memory that ran out has this size.
    waited_s: float = 0  # Ranks waited this long before they timed out.
    stood_still: bool = False  # A timeout or a long silence shows the hang, whatever the dumps say.
    is_odd: bool = False  # It is not bad, and yet its owner needs to know it first.
    is_sure: bool = True  # It is false while a launcher may yet restart what has failed.

    @property
    def leads(self) -> bool:
        return self.state.is_bad or self.is_odd
