"""The stored form of a job in export layout 1: its endings and its hours, as they were judged.

An export has no console to judge them from again. Each name here is frozen, and a new field needs a default.
"""

import msgspec

from rl_insight_tui.base.text import printable

JOB = "job"  # This is a kind of attachment.


class _Plain(msgspec.Struct):
    def __post_init__(self) -> None:
        """Makes the texts printable, since an export is input like any other."""
        for name in self.__struct_fields__:
            if isinstance(value := getattr(self, name), str):
                setattr(self, name, printable(value))
            elif isinstance(value, list):
                setattr(self, name, [printable(each) if isinstance(each, str) else each for each in value])


class StoredEvidence(_Plain):
    file: str
    what: str
    line: int | None = None
    rank: int | None = None


class StoredLaunch(_Plain):
    first_step: int | None
    last_step: int | None
    duration_ns: int | None
    state: str
    cause: str | None = None
    step: int | None = None
    phase: str | None = None
    ranks: list[int] = []
    message: str = ""
    brief: str = ""
    evidence: list[StoredEvidence] = []
    checkpoint: int | None = None
    advice: str = ""
    commands: list[str] = []
    notes: list[str] = []
    survived: list[int] = []
    memory_limit_bytes: int | None = None


class StoredHours(_Plain):
    cause: str
    time_ns: int
    steps: int | None = None


class StoredJob(_Plain):
    launches: list[StoredLaunch]
    hours: list[StoredHours]
    has_clock: bool = False
    planned_steps: int | None = None
    steps_left: int | None = None
    left_ns: int | None = None
    interval_advice: str = ""
