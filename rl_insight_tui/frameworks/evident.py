"""What the keys of a program that we do not know mean, as far as their names say it."""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.stats import Floats, median
from rl_insight_tui.base.text import duration
from rl_insight_tui.frameworks.series import MAX_VALUE, Column, Series
from rl_insight_tui.frameworks.timers import ENV_STEP, EPISODE, MAX_TIME_NS, MAX_TIMERS

SUMMED = "(its timers together)"  # This key is ours. It times a step where only its parts were timed.
# What a key may count, with its spellings. Of two that count alike, the earlier names the step.
_UNITS = {
    "iteration": "iter(?:ation)?s?|itr",
    "update": "updates?",
    "epoch": "epochs?",
    "round": "round|cycle",
    "generation": "generation|gen",
    ENV_STEP: "(?:env|environment|agent)_?steps?|time_?steps?|(?:env_)?interact(?:ion)?s|transitions",
    "step": "steps?",
    "frame": "(?:env_)?frames?",
    EPISODE: "episodes?|ep",
    "game": "games?",
    "batch": "batch",
}
UNITS = tuple(_UNITS)
_COUNTER = (
    r"(?:(?:total|tot|global|num|nb?|i|train|training|trainer|current|cum|cumulative|learning|ppo|grpo|rl)_)*"
    r"(?:{})(?:_(?:total|so_far|idx|index|id|i|num|number|no|count|done|sampled|lifetime))*"
)
_LENGTH = r"(?:(?:ep|episode|episodic|num|n|total)_)*(?:len|length|steps?|time_?steps|moves)"
_RANK = (
    r"(?:(?:global|local|dp|node)_)?(?:rank|worker|process|proc|pid|gpu|device|node|host(?:name)?|replica)"
    r"(?:_(?:id|idx|index|name))?"
)
_SPEED = r"(?:(?:total|train|env)_)?(?:[fs]ps(?:_total)?|(?:steps?|frames)_(?:per_)?s(?:ec|econd)?)"
_EVALUATES = r"(?:^|[/_])(?:eval|evaluation|evaluate|test|testing|val|valid|validation)(?:[/_]|$)"
_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "secs": 1, "seconds": 1, "mins": 60, "minutes": 60}
_SECONDS |= {"h": 3600, "hr": 3600, "hrs": 3600, "hours": 3600}
_TIME_WORDS = {"time", "duration", "dur", "dt", "took", "sec"}
_CLOCK_WORDS = {"elapsed", "walltime", "wallclock", "runtime"}
_TOTAL_WORDS = {"total", "wall", "clock", "running", "cumulative"}
_FILLERS = {*_TOTAL_WORDS, "mean", "avg", "average", "this", "last", "in", "real", "relative", "process"}
_FILLERS |= {"taken", "cost", "spent", "used", "per"}
_STEP_WORDS = {"step", "iter", "iteration", "it", "epoch", "episode", "ep", "game", "round", "cycle", "batch"}
# An environment has times of its own, such as `waiting_time` or `lap_time`, so a timer must name some work.
WORK = (
    r"gen|generat(?:e|ion)|rollouts?|collect(?:ion|ing)?|sampl(?:e|ing)|infer(?:ence)?|env|act(?:ing|or)?"
    r"|(?:self_?)?play|mcts|train(?:ing)?|learn(?:er|ing)?|updates?|opt|optim(?:ize|izer|ization)?|ppo|sgd"
    r"|forward|fwd|backward|bwd|log_?probs?|logps?|ref|critic|rewards?|scor(?:e|ing)|data|load(?:ing)?|sync"
    r"|sav(?:e|ing)|checkpoint|eval(?:uation)?|test|val(?:idation)?"
)
_TIMER_GROUP = r"(?:^|/)(?:times?|timings?|timers?)(?:_s|_sec|_ms)?/"
_NO_TIMER = (
    r"per_(?:s|sec|second|token|sample|action)|[fst]ps|steps|iterations|episodes|frames|updates|stamp|remain"
    r"|(?:^|[/_])(?:eta|num|n)(?:_|$)|tok|[/_](?:max|std|p\d\d|ratio|count|pct|percent|frac)$"
    r"|(?:start|end)_time|/.*/time$|throughput"
)
_BARE_TIME = r"(?:(?:ep|episode)_)?time(?:_s|_secs?|_seconds)?"  # An environment may call its own time so.
# Rounding may make a real clock look exact, but not for so many rows, nor over so many of its ticks.
_EXACT_ROWS, _EXACT_TICKS, _EXACT_ERROR = 100, 1000, 1e-4
_TICKS_OF_A_CLOCK = 5
_TICKS = 10  # A stretch lasts this many ticks of a coarse clock, so that rounding makes no slow step.
_RISING_SHARE, _ROWS_OF_A_CLOCK = 0.9, 12  # A clock goes back at a restart. Step times seldom rise so long.


def plain(key: str) -> str:
    """A key in lower case with underscores, so that `TimeElapsed` and `Time elapsed (s)` read alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    return re.sub(r"[\s_.()\[\]-]+", "_", spaced).strip("_#:")


def _last_part(key: str) -> str:
    """The name in a key's last part. A unit that leads it, as in `hours_training`, is put at its end."""
    return re.sub(r"^(seconds|secs|minutes|hours)_(.+)", r"\2_\1", plain(key).rpartition("/")[2].strip("_"))


def is_evaluation(key: str) -> bool:
    return re.search(_EVALUATES, plain(key)) is not None


def is_saving(key: str) -> bool:
    return re.search("(?i)sav(?:e|ing)|checkpoint|ckpt", key) is not None


@lru_cache(4096)
def unit_counted(key: str) -> str | None:
    """What a key counts, if it is named as a counter is."""
    name = _last_part(key)
    if not re.fullmatch(_COUNTER.format("|".join(_UNITS.values())), name) or is_evaluation(key):
        return None
    return next(unit for unit, words in _UNITS.items() if re.fullmatch(_COUNTER.format(words), name))


def is_length(key: str) -> bool:
    """Whether a key may be the steps of one episode."""
    return re.fullmatch(_LENGTH, _last_part(key)) is not None and not is_evaluation(key)


def names_a_rank(key: str) -> bool:
    return re.fullmatch(_RANK, _last_part(key)) is not None


def is_speed(key: str) -> bool:
    return re.fullmatch(_SPEED, _last_part(key)) is not None and not is_evaluation(key)


@lru_cache(4096)
def _timed_words(key: str) -> tuple[str, ...] | None:
    """What a key says beside the words for time, if it has any of those."""
    name, words = plain(key), _last_part(key).split("_")
    is_grouped = re.search(_TIMER_GROUP, name) is not None
    has_unit = words[-1] in _SECONDS and (len(words) > 1 or len(words[0]) > 2)
    says_time = has_unit or not (_TIME_WORDS | _CLOCK_WORDS).isdisjoint(words) or words == ["wall", "clock"]
    if key.startswith("(") or re.search(_NO_TIMER, name) or not (is_grouped or says_time):
        return None
    if words[-1] == "min":  # It is a minimum, unless a clock counts minutes.
        return (
            () if not _CLOCK_WORDS.isdisjoint(words) or words[:-1] in (["time"], ["total", "time"]) else None
        )
    rest = tuple(word for word in words if word not in {*_TIME_WORDS, *_CLOCK_WORDS, *_FILLERS, *_SECONDS})
    is_work = (
        not rest or rest[-1] in _STEP_WORDS or re.fullmatch(WORK, rest[-1]) or re.fullmatch(WORK, rest[0])
    )
    if not rest and "/" in name and not is_grouped and re.fullmatch(WORK, group := name.split("/")[-2]):
        return () if group.startswith("train") else (group,)
    return rest if is_grouped or is_work else None


def may_be_time(key: str) -> bool:
    """Whether a key is named as a timer or a clock is."""
    return _timed_words(key) is not None


def is_step_timer(key: str) -> bool:
    words = _timed_words(key)
    return key == SUMMED or (words is not None and _STEP_WORDS.issuperset(words) and not is_evaluation(key))


def times_one(key: str, unit: str) -> bool:
    """Whether a key is named as the time of one such unit, as `step_time` is for a step."""
    return [unit_counted(word) for word in _timed_words(key) or ()] == [unit]


def unit_s(key: str) -> float:
    """The seconds in one of a key's units."""
    unit = _last_part(key).rpartition("_")[2]
    return 60 if unit == "min" else _SECONDS.get(unit, 1)


def is_clock(column: Column) -> bool:
    """Whether a key's times only add up, and so are no lengths of steps."""
    if not may_be_time(column.name) or not (np.abs(column.values) < MAX_VALUE).all():
        return False
    values, words = column.values, _last_part(column.name).split("_")
    moves, is_named = np.diff(values), not (_CLOCK_WORDS | _TOTAL_WORDS).isdisjoint(words)
    if len(values) < 3:
        return is_named and bool((moves > 0).all()) and (len(values) == 2 or "total" not in words)
    if np.mean(moves >= 0) < (_RISING_SHARE if len(values) > _ROWS_OF_A_CLOCK else 1) or not np.ptp(values):
        return False
    if np.count_nonzero(moves > 0) < min(len(moves) / 2, _TICKS_OF_A_CLOCK):  # A timer may jump once.
        return False
    is_long = len(values) > _ROWS_OF_A_CLOCK and np.mean(moves > 0) >= _RISING_SHARE
    return bool(is_long or values.max() > 2 * values[0] or (is_named and (moves > 0).all()))


def is_bare_time(key: str) -> bool:
    return re.fullmatch(_BARE_TIME, _last_part(key)) is not None


def has_named_clock(columns: Iterable[Column]) -> bool:
    """Whether a clock beats a bare `time`. A total of some part of the work, such as rollout, does not."""
    named = (each for each in columns if not is_bare_time(each.name) and is_clock(each))
    return any({"train", "training"}.issuperset(_timed_words(each.name) or ()) for each in named)


def decimals(values: Floats) -> int:
    """How many digits after the point some numbers were written with. It is 9 for more than two."""
    return next((n for n in range(3) if np.allclose(values, values.round(n), 0, 1e-9)), 9)


def is_simulated(column: Column, series: Series) -> bool:
    """Whether a bare `time` is exactly some count times a constant, which no host's clock is."""
    if not is_bare_time(column.name) or len(column.rows) < _TICKS or not np.isfinite(column.values).all():
        return False
    moves = np.diff(column.values)
    if len(column.rows) < _EXACT_ROWS and np.abs(moves).sum() < _EXACT_TICKS / 10 ** decimals(column.values):
        return False
    alike = (each for each in series.columns if each.packed_rows == column.packed_rows)
    counts = [each.values for each in alike if unit_counted(each.name) or is_length(each.name)]
    for own in map(np.diff, (series.steps[column.rows], *filter(lambda c: np.isfinite(c).all(), counts))):
        ticks_s = moves[own > 0] / own[own > 0]
        is_exact = np.isclose(ticks_s, median(ticks_s), _EXACT_ERROR, 0) & (ticks_s > 0)
        # It may start again with each episode. Otherwise one odd tick shows a real clock that was rounded.
        is_even = is_exact.all() or (ticks_s < 0).any()
        if is_even and is_exact.sum() >= max(_RISING_SHARE * np.count_nonzero(moves > 0), _TICKS - 1):
            return True
    return False


def evened(steps: Ints, times_s: Floats, tick_s: Floats) -> Floats:
    """A coarse clock as straight lines between readings that lie enough ticks apart."""
    found, listed = times_s.copy(), times_s.tolist()
    cuts = np.flatnonzero((np.diff(steps) < 0) | (np.diff(times_s) < -_TICKS * tick_s[1:])) + 1
    for own in np.split(np.arange(len(steps)), cuts):
        kept = [int(own[0])]
        for at in own[1:].tolist():
            if listed[at] - listed[kept[-1]] >= _TICKS * tick_s[at]:
                kept.append(at)
        kept = [*kept[: max(len(kept) - 1, 1)], int(own[-1])]
        found[own] = np.interp(steps[own], steps[kept], times_s[kept])
    return found


def evident_timers(series: Series) -> dict[str, Column]:
    """They go by their keys, and are in seconds."""
    found = {}
    for column in series.columns:
        if not (column.name == SUMMED or (may_be_time(column.name) and not is_clock(column))):
            continue
        if is_simulated(column, series):
            continue
        values = column.values * unit_s(column.name)
        is_usable = (values >= 0) & (values <= MAX_TIME_NS / 1e9)
        if values[is_usable].any():
            found[column.name] = Column.of(column.name, column.rows[is_usable], values[is_usable])
    return dict(list(found.items())[:MAX_TIMERS])


def step_timer(timers: dict[str, Column]) -> str | None:
    """The one that times a whole step. Of several, it is the longest."""
    named = filter(is_step_timer, timers)
    return max(named, key=lambda name: float(timers[name].values.sum()), default=None)


def steps_in_doubt(timer: Column, series: Series) -> int:
    """The steps between two values of a timer, if its name does not say whether it is of one or of all."""
    if _timed_words(timer.name) != () or re.search("(?i)avg|mean|aver|per|last", timer.name):
        return 0
    stride = median(np.diff(series.steps[timer.rows]).astype(np.float64))
    return round(stride) if stride > 1 else 0


def has_step_timer(series: Series) -> bool:
    """Whether some key tells how long a step took, with no clock to check it against."""
    name = step_timer(timers := evident_timers(series))
    return name is not None and not steps_in_doubt(timers[name], series)


def why_untimed(series: Series) -> str | None:
    """Why a key that is named as a time gives the steps none, if there is such a key."""
    remedy = "or give the run's wandb or TensorBoard folder"
    if simulated := next((each for each in series.columns if is_simulated(each, series)), None):
        return (
            f"its `{simulated.name}` is exactly in step with its count, as simulated time is; "
            f"if that is real time, call it `wall_time`, {remedy}"
        )
    name = step_timer(timers := evident_timers(series))
    if name and (count := steps_in_doubt(timers[name], series)):
        usual = duration(median(timers[name].values) * 1e9)
        return (
            f"its `{name}` of about {usual} comes every {count:,} steps, "
            f"and no clock tells whether that is one step's or that of all {count:,}; "
            f"log `step_time` or a timestamp, {remedy}"
        )
    return None


def is_reward(key: str) -> bool:
    return re.search("(?i)reward|return|score", key) is not None


def is_result(key: str) -> bool:
    return (is_reward(key) or "loss" in key.lower()) and not may_be_time(key)
