"""What a job's files show of its fate: errors and signals, and the milestones of its progress.

Nothing here is console text. An error keeps its type, function and figures, and the place of its line.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.settings import Settings

SIGNS, MILESTONES, CLOCK_SPAN = "signs", "milestones", "clock_span"  # These are kinds of attachment.
CHECKPOINT = "checkpoint"  # This is the phase in which a job saves.


class Kind(StrEnum):
    """What a sign shows. All but the last three are also the causes of an ending."""

    EXCEPTION = "exception"
    DEVICE_OOM = "device_oom"
    HOST_OOM = "host_oom"
    CRASH = "crash"
    KILLED = "killed"
    TIME_LIMIT = "time_limit"
    PREEMPTED = "preempted"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"  # A process gave up waiting for another.
    ECHO = "echo"  # A process noticed that another was gone.
    EXIT = "exit"  # A launcher reports that a process ended, and not why.

    @property
    def is_stop(self) -> bool:
        return self in (Kind.TIME_LIMIT, Kind.PREEMPTED, Kind.CANCELLED)


class Sign(msgspec.Struct, omit_defaults=True):
    """An error, a signal or an exit. A whole traceback is one sign, at the line that names its error."""

    kind: Kind
    form: str = ""  # This is the name of the known message that it has, if any.
    name: str = ""  # It is the type of an exception, a signal, or the collective that timed out.
    line: int | None = None
    offset: int = 0
    time_s: float = math.nan  # It comes from the last timestamp up to its line.
    next_s: float = math.nan  # This is the first from there on.
    rank: int | None = None
    pid: int | None = None
    function: str = ""  # The error was raised in it.
    place: str = ""  # It has the name of that function's file and the line, as `train.py:75`.
    call: str = ""  # This is the method of a Ray actor that was running.
    phase: str | None = None
    figures: dict[str, float] = {}
    is_fatal: bool = False  # It ended its process. An exception that was caught and printed did not.
    is_final: bool = False  # It ended the whole job, as the driver's or the scheduler's last word does.
    is_folded: bool = False  # Ray left out lines like it, so other ranks may have printed the same.
    is_relayed: bool = False  # Ray passed it on from a worker, perhaps late.


class Signs(msgspec.Struct):
    signs: list[Sign]  # They are in the order of the file.
    is_of_a_job: bool = True  # It is false if nothing but an error sets the text apart from any other.


class Milestone(StrEnum):
    START = "start"  # A launcher starts a job's processes.
    AGAIN = "again"  # After its last step, a console shows its opening lines or its first count again.
    PLANNED = "planned"  # Its value is the number of steps that the run is to have.
    RESUMED = "resumed"  # Its value is the step of the checkpoint.
    LOOP = "loop"  # Start-up is over.
    IN_STEP = "in_step"  # Its value is the step that begins.
    SAVED = "saved"  # Its value is the step whose checkpoint it begins to save, or with no line, has saved.
    CLOSING = "closing"
    IN_PHASE = "in_phase"  # A timer has begun, and the file does not have its end.


class Passed(msgspec.Struct):
    """A milestone, and where and when a console passed it."""

    milestone: Milestone
    line: int
    offset: int
    before_s: float  # This is the last timestamp before its line, and the next is the first from there on.
    after_s: float
    value: float | None = None  # For a timer that has begun, it is the seconds that this usually takes.
    name: str = ""  # It names the timer.


class ClockSpan(msgspec.Struct):
    """The first and the last timestamp of a file."""

    first_s: float
    last_s: float
    back_s: float = 0  # Its longest step back shows that its writers are in different time zones.
    is_epoch: bool = False  # A console's timestamps name no zone, so only their differences are exact.
    has_year: bool = True  # If not, the year is taken from the time at which the file was written.


@dataclass(frozen=True)
class JobRules:
    """What a framework prints as its job goes on. Patterns are in Rust's syntax, with a value as a group."""

    milestones: Mapping[Milestone, str] = field(default_factory=dict)
    # It matches where a timer begins or ends, with the groups `timer`, `ends` and `took_s`.
    timer_line: str | None = None
    calls: Mapping[str, str] = field(
        default_factory=dict
    )  # These are phases, by a part of a function's name.
    bar: str | None = None  # This is the title of the progress bar that counts its steps.
    always_exits_well: bool = False  # It gives wandb exit code 0 even when it crashes.
    validates_first: str = ""  # With this setting on, it validates before its first step.
    only_validates: str = ""  # With this setting on, it ends after its first validation.
    first_step: int = 1
    # Where it times no save, this gives the steps between two, if they are known.
    save_interval: Callable[[Settings, Series], int | None] | None = None
    saves_after_logging: bool = False  # A step's timer of a checkpoint is then that of the step before.
    # This is what to change when device memory runs out, in training and in rollout.
    training_memory: str = "Use a smaller micro-batch, or fewer tokens in one."
    rollout_memory: str = "Give the rollout engine less of the device, or offload the trainer while it runs."
