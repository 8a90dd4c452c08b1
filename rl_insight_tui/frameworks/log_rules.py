"""What a framework says about its logs: which keys are timers, how they nest, and what the others mean."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import TypeAlias

import msgspec

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.places import Progress
from rl_insight_tui.frameworks.series import Column, Series
from rl_insight_tui.frameworks.timers import Timer, TimerLog

Fields: TypeAlias = dict[str, str]  # keys and their values, as they were printed
# The steps that a line completes, with their fields in order. A last key of "" says that the line broke off.
LineReader: TypeAlias = Callable[[str], Iterable[tuple[int, Fields]]]
_DICT_ITEM = regex(r"""['"]([^'"]+)['"]: '?([^,'}]+)""")
_ENOUGH_ROWS, _KNOWN_KEYS = 40, 4096
# The clock gives these timers to a framework that times no save, as its settings do or do not name the steps.
SAVING, PAUSE = "checkpoint", "pause"
_STATISTIC = regex(r"[/_](?:min|max|mean|avg|std|median|p\d\d|ratio|count|tps)$|(?:^|/)num_")


def dict_fields(text: str) -> Fields:
    """The items of a dict of numbers, as Python or JSON prints it. The numbers may be in quotes."""
    return dict(_DICT_ITEM.findall(text))


class Key(Enum):
    """What a logged key may mean."""

    THROUGHPUT = auto()
    TOKENS = auto()  # in a step, of prompts and responses
    TOKENS_SO_FAR = auto()
    RUNTIME = auto()  # seconds of the whole run, logged at its end
    EPISODE_LENGTH = auto()
    LOSS = auto()  # It is logged only once learning has begun.
    EXPLORATION = auto()  # the share of actions that are random, and so need no pass through the network
    MFU = auto()
    REWARD = auto()
    REWARD_SPREAD = auto()  # among the responses to a prompt, where those are compared with each other
    EQUAL_REWARDS = auto()  # the share of prompts for which that spread is zero
    GRADIENT = auto()  # its norm
    LENGTH_MEAN = auto()  # of the responses
    LENGTH_MAX = auto()
    SEQUENCE_MEAN = auto()  # of prompts with their responses, where throughput counts only what was generated
    AT_CAP = auto()  # the share of responses that reach the longest length allowed
    GEN_BATCHES = auto()  # the batches that a step generates, where it filters some prompts out
    UPDATES = auto()  # a count of updates, where a step has several
    ENGINE_MEAN = auto()  # seconds that a trajectory waits for the engine
    ENGINE_MAX = auto()
    TOOLS_MEAN = auto()  # seconds that a trajectory spends in tools
    TOOLS_MIN = auto()
    SLOWEST_TOOLS = auto()  # the same, of the one slowest trajectory
    SCORE_MEAN = auto()  # seconds that a trajectory waits for its reward, inside generation
    SLOWEST_SCORE = auto()
    TURNS = auto()  # of the mean trajectory
    TOOL_SUCCESS = auto()  # the share of tool calls that succeed
    ENGINE_SYNC = auto()  # seconds of weight sync inside the rollout's timer
    GENERATING = auto()  # seconds of that timer in which the engine generates
    TRAINING_SPEED = auto()  # tokens a second, of the actor's update
    LOAD_MEAN = auto()  # tokens that a training rank gets
    LOAD_MAX = auto()
    HOST_MEMORY = auto()  # This and the next two are in GiB.
    DEVICE_MEMORY = auto()  # It is the allocator's peak since the launch began.
    DEVICE_RESERVED = auto()
    HOST_MEMORY_PERCENT = auto()
    ROLLOUT_IDLE = auto()  # the share of time in which the rollout pool was paused


class ConsoleStyle(msgspec.Struct, frozen=True):
    """How a framework prints a step."""

    format: str
    mark: re.Pattern[bytes]  # found only in a line with timers
    # The lines that its reader wants, in Rust's syntax. It meets the raw line, so it has no anchor.
    lines: str
    # Gives a reader for one file, which gets those lines in order and without colour codes, among others.
    # One that must remember earlier lines is an object with `__call__`, since it is copied with `deepcopy`.
    new_reader: Callable[[], LineReader]
    json_mark: re.Pattern[bytes] | None = None  # the same, in the `{"step": …, "data": …}` of its file logger
    # Where lines name no step, the reader counts them. This gives the rows their steps, from their offsets.
    # Its last argument is the number of steps between two lines, if the settings state it.
    numbers: Callable[[Series, Ints, Progress | None, int | None], Ints | None] | None = None


@dataclass(frozen=True)
class LogRules:
    """A timer's name is its key without the framework's prefix. All timers are in seconds."""

    timer_key: re.Pattern[str] = regex("(?!)")  # its first group is the name
    statistic: re.Pattern[str] = _STATISTIC  # in a name: it is no timer after all
    step: tuple[str, ...] = ()  # the timer of a whole step, in its spellings
    phases: Mapping[str, str] = field(default_factory=dict)  # by timer, in the order in which they run
    model_timers: tuple[str, ...] = ()  # those in which a model runs, although their names suggest not
    generating: tuple[str, ...] = ()  # those that generate, besides the rollout's own
    groups: tuple[str, ...] = ()  # timers that only hold others
    parents: Mapping[str, str] = field(default_factory=dict)  # besides `a`, which holds `a/b`
    # Forks move the reward, and other phases, into this timer.
    catch_all: str = ""
    background: tuple[str, ...] = ()  # timers that overlap others
    # Timers that run now and then, each with the kind of finding that it raises if it is dear.
    occasional: Mapping[str, str] = field(default_factory=dict)
    profiler: tuple[str, str] | None = None  # its start and its stop, which lie outside the step's timer
    waits: tuple[str, ...] = ()  # timers of the trainer's wait for another pool
    async_key: re.Pattern[str] | None = None  # where such a key is logged, the rollout's timer is one too
    keys: Mapping[Key, tuple[str, ...]] = field(default_factory=dict)  # in their spellings
    throughput_unit: str = "tokens/s/GPU"
    step_keys: tuple[str, ...] = ()  # keys that number a row of wandb's history, in place of `_step`
    update_prefix: str | None = None  # of the keys that are numbered by update and not by step
    precision_ns: int = 0  # how far two forms of one log may differ by rounding
    console: ConsoleStyle | None = None
    # The next few are for a framework that may log no timer, and whose rows stand for several steps each.
    mark_key: re.Pattern[str] | None = None  # Such a key shows that a log is this framework's.
    pace_keys: tuple[str, ...] = ()  # One of these is in every row, with the same value in each form.
    printed_error: float = 0  # It is the relative error of that value on the console.
    config_tag: str | None = None  # TensorBoard gets its settings under it, as JSON, when training begins.
    outside_step: str = ""  # It names what always runs between two of the step's timers.
    counts_env_steps: bool = False
    validation_key: re.Pattern[str] = regex(r"(?:e?val|validation|test)(?:[-_]\w+)?/")  # of its scores
    # These are for what no table can say. The first mends the timers by name, before they are nested.
    correct: Callable[[Mapping[str, Timer], Series, Ints], None] = lambda timers, series, steps: None
    adjust: Callable[[TimerLog, Series], None] = lambda log, series: None

    # This one reshapes the rows of a file, before anything else looks at them.
    gather: Callable[[Series], Series] = lambda series: series
    # This one gives the rules for a log's timers and keys, where the user names some of the timers.
    fitted: "Callable[[LogRules, Collection[str], Collection[str]], LogRules]" = lambda rules, *names: rules
    # This one adds the timers that follow from the logged ones.
    complete: "Callable[[LogRules, dict[str, Timer]], None]" = lambda rules, timers: None

    def pace_column(self, series: Series) -> Column | None:
        """The first of the `pace_keys` with enough rows to time, or else the fullest."""
        found = list(filter(None, map(series.column, self.pace_keys)))
        return max(found, key=lambda column: min(len(column.rows), _ENOUGH_ROWS), default=None)

    @cached_property
    def timer_name(self) -> Callable[[str], str | None]:
        """Gives the name of the timer that a key is, or None. Each log asks many times of each key."""
        return lru_cache(_KNOWN_KEYS)(self._timer_name)

    def _timer_name(self, key: str) -> str | None:
        match = self.timer_key.fullmatch(key)
        if match and (match[1] in self.phases or not self.statistic.search(match[1])):
            return match[1][:80]
        return None

    def occasion(self, timer: Timer) -> str:
        """The kind of an occasional timer. One that the framework does not know has it as its phase."""
        return self.occasional.get(timer.name) or timer.phase or timer.name

    def is_async(self, keys: Iterable[str]) -> bool:
        return self.async_key is not None and any(map(self.async_key.match, keys))

    def known_timers(self, keys: Iterable[str]) -> int:
        known = {*self.step, *self.phases, *self.groups}
        return sum(self.timer_name(key) in known for key in filter(self.timer_key.fullmatch, keys))

    def column(self, series: Series, key: Key) -> Column | None:
        for name in self.keys.get(key, ()):
            if column := series.column(name):
                return column
        return None
