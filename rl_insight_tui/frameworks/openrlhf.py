"""OpenRLHF: its timers, and its console's `Global step N: {…}` lines."""

from collections.abc import Iterator

import numpy as np

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.stats import median
from rl_insight_tui.frameworks import thresholds
from rl_insight_tui.frameworks.framework import Framework
from rl_insight_tui.frameworks.log_rules import ConsoleStyle, Fields, Key, LogRules, dict_fields
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.series import Series
from rl_insight_tui.frameworks.timers import Timer, TimerLog

_LINE = regex(r"Global step (\d{1,15}): (\{.*)\}")


def _read_line(line: str) -> Iterator[tuple[int, Fields]]:
    if "Global step " in line and (match := _LINE.search(line)):
        yield int(match[1]), {f"train/{key}": value for key, value in dict_fields(match[2]).items()}


def _add_wait(log: TimerLog, series: Series) -> None:
    """In an async run generation overlaps training, and no timer of its own covers the wait for it."""
    rollout, sync = log.timer("train/timing/generation"), log.timer("train/timing/broadcast")
    if not rollout or rollout.stacked:
        return
    inside = [timer for timer in log.children(None) if timer.stacked]
    wait_ns = np.clip(log.whole.spent - sum(timer.spent for timer in inside), 0, rollout.spent)
    longer_ns = rollout.spent - sum(timer.spent for timer in inside if timer is not sync)
    # Without partial rollout the generator holds a lock, for which the trainer waits inside `broadcast`.
    if sync and median(sync.spent) >= thresholds.LOCKED_SHARE * median(longer_ns) > 0:
        locked_ns = np.clip(longer_ns, 0, sync.spent)
        sync.times_ns, sync.basis = (sync.values - locked_ns).tolist(), "estimated"
        wait_ns = wait_ns + locked_ns
        log.notes.append("Most of `broadcast` is the wait for generation, which is shown on its own.")
    name = "wait for rollout"
    log.timers.insert(
        0, Timer(f"{log.whole.key} ({name})", name, wait_ns.tolist(), None, ROLLOUT, "estimated", waits=True)
    )


OPENRLHF = Framework(
    "openrlhf",
    logs=LogRules(
        timer_key=regex(r"train/timing/(.+)"),
        step=("step_total",),
        phases={
            "generation": ROLLOUT,
            "make_experience": "make_experience",
            "ppo_train": "actor_update",
            "broadcast": "update_weights",
        },
        keys={
            Key.REWARD: ("train/reward",),
            Key.LENGTH_MEAN: ("train/response_length",),
            Key.AT_CAP: ("train/response_clip_ratio",),
        },
        step_keys=("train/global_step", "eval/global_step"),
        console=ConsoleStyle(
            "openrlhf-log",
            regex(rb"Global step \d{1,15}: \{[^{}\n]{0,8000}?'timing/"),
            r"Global step [0-9]+: \{",
            lambda: _read_line,
        ),
        adjust=_add_wait,
    ),
)
