"""verl's logged keys, how its timers nest, and its console's `step:N - key:value - …` lines."""

from collections.abc import Iterator, Mapping

import numpy as np

from rl_insight_tui.base.intervals import Ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import median
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules, dict_fields
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.series import Column, Series
from rl_insight_tui.frameworks.timers import Timer

_STEP = regex(r"step:(?<![\w/]step:) ?(\d{1,15})(?= - )")  # A search is quick if it begins with a literal.
# Some forks print the step's metrics as a dict instead.
_STEP_DICT = regex(r"[Ss]tep:? ?(\d{1,15})\W{1,4}(\{.*)\}")
_LOOP = "timing_s/agent_loop/"


def _read_line(line: str) -> Iterator[tuple[int, Fields]]:
    """Processes that share a console may put two steps on a line."""
    if "'timing_s/" in line and (match := _STEP_DICT.search(line)):
        yield int(match[1]), dict_fields(match[2])
        return
    _, *pieces = _STEP.split(line) if "step:" in line else [line]
    for number, text in zip(pieces[::2], pieces[1::2], strict=True):
        fields = (each.partition(":") for each in text.split(" - "))
        yield int(number), {key.strip(): value for key, _, value in fields if key}


def _with_last_update(series: Series) -> Series:
    """An asynchronous trainer ends by logging what is left over under its last step, to which it is added."""

    def joined(column: Column) -> Column:
        steps, values = series.steps[column.rows[-2:]], column.values.copy()
        is_repeated = len(steps) == 2 and steps[0] == steps[1] and not np.isclose(*values[-2:])
        if not is_repeated or not LOGS.timer_name(column.name):
            return column
        values[-1] += values[-2]
        return Column.of(column.name, np.delete(column.rows, -2), np.delete(values, -2))

    if not LOGS.is_async(series.names):
        return series
    return Series.of(series.steps, series.times_s, map(joined, series.columns))


def _correct(timers: Mapping[str, Timer], series: Series, steps: Ints) -> None:
    """Some asynchronous trainers sit a validation out in their next wait, which must not count twice."""
    validation, wait, whole = (timers.get(name) for name in ("validate_time", "gen", "step"))
    if not (validation and wait and whole):
        return
    before_ns = np.append(0, validation.spent[:-1])
    follows = before_ns > 0
    if not follows.any() or follows.all():
        return
    inside_ns = np.where(follows, (wait.spent - median(wait.spent[~follows])).clip(0, before_ns), 0)
    if 2 * inside_ns.sum() > before_ns.sum():
        for timer in (wait, whole):
            timer.times_ns = (timer.values - inside_ns).tolist()


LOGS = LogRules(
    # The fully async trainer gives one timer the prefix twice, and its validation none.
    timer_key=regex(r"(?:timing(?:_s)?/(?:timing_s/)?|rollouter/(?=validate_time$))(.+)"),
    statistic=regex(
        r"(?:^|/)(?:agent_loop|generation_timing)/|[/_](?:min|max|mean|avg|std|median|p\d\d|ratio|count)$"
        r"|(?:^|/)num_"
    ),
    step=("step",),
    phases={
        "switch_wait": "switch_wait",
        "switch_to_trainer": "switch_to_trainer",
        "gen": ROLLOUT,
        "gen_max": "gen_max",
        "reward": "reward",
        "old_log_prob": "actor_compute_log_prob",
        "old": "actor_compute_log_prob",  # EasyR1's spelling, as `validation` is
        "ref": "ref_compute_log_prob",
        "values": "compute_values",
        "adv": "adv",
        "update_critic": "critic_update",
        "update_actor": "actor_update",
        "switch_to_rollout": "switch_to_rollout",
        "update_weights": "update_weights",
        "param_sync": "update_weights",
    },
    generating=("switch_wait", "gen_max"),  # the trainers generate in `switch_wait`
    parents={"generate_sequences": "gen", "reshard": "gen"},
    catch_all="adv",
    background=("wait_for_enough_samples", "generate_async", "sync_rollout_weights"),
    occasional={
        "testing": "validation",
        "validation": "validation",
        "validate_time": "validation",
        "save_checkpoint": "checkpoint",
    },
    profiler=("start_profile", "stop_profile"),
    async_key=regex(
        r"fully_async/|timing_s/"
        r"(?:generate_async|switch_wait|switch_to_trainer|wait_for_enough_samples|timing_s/param_sync)$"
    ),
    keys={
        Key.THROUGHPUT: ("perf/throughput",),
        Key.TOKENS: ("perf/total_num_tokens",),
        Key.MFU: ("perf/mfu/actor", "mfu/actor"),
        Key.REWARD: ("critic/score/mean", "critic/rewards/mean"),
        Key.GRADIENT: ("actor/grad_norm",),
        Key.REWARD_SPREAD: ("critic/advantages/max",),  # It is 0 where no response beats its prompt's others.
        Key.LENGTH_MEAN: ("response_length/mean",),
        Key.LENGTH_MAX: ("response_length/max",),
        Key.AT_CAP: ("response_length/clip_ratio",),
        Key.GEN_BATCHES: ("train/num_gen_batches",),
        Key.UPDATES: ("training/global_step",),
        Key.ENGINE_MEAN: (_LOOP + "generate_sequences/mean",),
        Key.ENGINE_MAX: (_LOOP + "generate_sequences/max",),
        Key.TOOLS_MEAN: (_LOOP + "tool_calls/mean",),
        Key.TOOLS_MIN: (_LOOP + "tool_calls/min",),
        Key.SLOWEST_TOOLS: (_LOOP + "slowest/tool_calls",),
        Key.SCORE_MEAN: (_LOOP + "compute_score/mean",),
        Key.SLOWEST_SCORE: (_LOOP + "slowest/compute_score",),
        Key.TURNS: ("num_turns/mean",),
        Key.TOOL_SUCCESS: ("rollout/tool_success_rate",),
        Key.ENGINE_SYNC: ("timing_s/reshard",),
        Key.GENERATING: ("timing_s/generation_timing/max", "timing_s/generate_sequences"),
        # `global_seqlen/max` is the load before balancing, which no rank ever has.
        Key.LOAD_MEAN: ("global_seqlen/mean",),
        Key.LOAD_MAX: ("global_seqlen/balanced_max",),
        Key.HOST_MEMORY: ("perf/cpu_memory_used_gb", "actor/perf/cpu_memory_used_gb"),
        Key.DEVICE_MEMORY: ("perf/max_memory_allocated_gb", "actor/perf/max_memory_allocated_gb"),
        Key.DEVICE_RESERVED: ("perf/max_memory_reserved_gb", "actor/perf/max_memory_reserved_gb"),
        Key.ROLLOUT_IDLE: ("fully_async/rollouter/idle_ratio",),
    },
    correct=_correct,
    gather=_with_last_update,
    precision_ns=2_000_000,
    console=ConsoleStyle(
        "verl-log",
        regex(rb" - timing(?:_s)?/[\w/]{1,80}: ?(?:np\.float\d\d\()?\d|, 'timing_s/gen': \d"),
        r"step: ?[0-9]+ - | - timing(?:_s)?/|'timing_s/",
        lambda: _read_line,
        regex(rb'"timing(?:_s)?\\?/'),
    ),
)
