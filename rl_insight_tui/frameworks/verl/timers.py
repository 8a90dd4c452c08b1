"""verl's logged keys, and how its timers nest."""

import math
import re

import numpy as np

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.frameworks import timers
from rl_insight_tui.frameworks.phases import ROLLOUT
from rl_insight_tui.frameworks.timers import Floats, Measure, Timer, TimerLog, fits, stack, typical

PREFIX = "timing_s/"
TIMER_PHASES = {
    "gen": ROLLOUT,
    "gen_max": "gen_max",
    "reward": "reward",
    "old_log_prob": "actor_compute_log_prob",
    "ref": "ref_compute_log_prob",
    "values": "compute_values",
    "adv": "adv",
    "update_critic": "critic_update",
    "update_actor": "actor_update",
    "update_weights": "update_weights",
}
TIMER_KEY = re.compile(r"timing(?:_s)?/(.+)")
STATISTIC = re.compile(
    r"(?:^|/)(?:agent_loop|generation_timing)/|[/_](?:min|max|mean|avg|std|median|p\d\d|ratio|count)$|(?:^|/)num_"
)

MEASURES = {
    "perf/throughput": (timers.THROUGHPUT, "tokens/s/GPU"),
    "response_length/mean": (timers.RESPONSE_LENGTH, "tokens"),
}
TOKENS = "perf/total_num_tokens"
UPDATES = "training/global_step"
_IN_GEN = ("generate_sequences", "reshard")
_OCCASIONAL = ("testing", "save_checkpoint")  # inside `step` or outside, by verl's version
_BEFORE, _AFTER = "start_profile", "stop_profile"
_ASYNC = (
    "switch_wait", "switch_to_rollout", "switch_to_trainer",
    "wait_for_enough_samples", "generate_async", "sync_rollout_weights",
)  # fmt: skip


def _is_inside(timer: Timer, room_ns: Floats, step_ns: Floats) -> bool:
    """An occasional timer is inside `step` if it fits, and the steps that have it are longer by it."""
    ran = ~np.isnan(timer.values)
    grew_ns = typical(room_ns[ran]) - typical(room_ns[~ran])
    return fits(timer.values, room_ns, step_ns) and grew_ns >= typical(timer.values) / 2


def _nest(found: dict[str, Timer], count: int, notes: list[str]) -> tuple[Timer, list[Timer]]:
    """The whole step and the timers in it."""
    step = found.pop("step", None)
    inner = []
    for name in list(found):
        parent = "gen" if name in _IN_GEN else name.partition("/")[0]
        if parent != name and parent in found:
            inner.append(found.pop(name))
            inner[-1].parent = PREFIX + parent
    before, after = ([found.pop(name)] if name in found else [] for name in (_BEFORE, _AFTER))
    occasional = [found.pop(name) for name in _OCCASIONAL if name in found]
    known = [found.pop(name) for name in TIMER_PHASES if name in found]
    own = list(found.values())
    for timer in own:
        timer.stacked = timer.name not in _ASYNC
    summed_ns = sum((t.spent for t in known or own if t.stacked), np.zeros(count))
    step_ns = summed_ns if step is None else np.where(np.isnan(step.values), summed_ns, step.values)
    if step is None or np.isnan(step.values).any():
        notes.append("Where no `step` timer was logged, a step is the sum of its phases.")
    # If the phases overfill the step, generation is the one that ran in the background.
    room_ns = stack(sorted(known, key=lambda timer: timer.name == "gen"), step_ns)
    outside = [*before, *after]
    for timer in sorted(occasional, key=lambda timer: -np.count_nonzero(timer.spent)):
        if _is_inside(timer, room_ns, step_ns):
            room_ns -= timer.spent
        else:
            outside.append(timer)
    stack(sorted(own, key=lambda timer: -timer.spent.sum()), np.maximum(room_ns, 0))
    top = [*before, *known, *own, *occasional, *after]
    for timer in top:
        timer.phase = TIMER_PHASES.get(timer.name, timer.name) if timer.stacked else None
        timer.occasional = timer.name in (*_OCCASIONAL, _BEFORE, _AFTER)
        stack([child for child in inner if child.parent == timer.key], timer.spent)
    if names := ", ".join(timer.name for timer in outside if timer.spent.sum() >= 0.001 * step_ns.sum()):
        notes.append(f"Added to each step, since `timing_s/step` leaves them out: {names}.")
    whole_ns = step_ns + sum(timer.spent for timer in outside)
    return Timer(PREFIX + "step", "step", whole_ns.tolist()), [*top, *inner]


def timer_log(rows: dict[int, dict[str, float]]) -> TimerLog:
    def column(key: str) -> list[float]:
        return [row.get(key, math.nan) for row in rows.values()]

    keys = dict.fromkeys(key for row in rows.values() for key in row)
    names = [key.removeprefix(PREFIX) for key in keys if key.startswith(PREFIX)]
    if len(names) > timers.MAX_TIMERS:
        raise InputError("over_limit", f"the log has more than the limit of {timers.MAX_TIMERS} timers")
    notes: list[str] = []
    found = {name: Timer(PREFIX + name, name, column(PREFIX + name)) for name in names}
    whole, nested = _nest(found, len(rows), notes)
    measures = [Measure(name, unit, column(key)) for key, (name, unit) in MEASURES.items() if key in keys]
    if TOKENS in keys and "perf/throughput" not in keys:
        rates = np.array(column(TOKENS)) * 1e9 / np.maximum(whole.spent, 1)
        measures.insert(0, Measure(timers.THROUGHPUT, "tokens/s", rates.tolist()))
    updates = [None if n != n else int(n) for n in column(UPDATES)] if UPDATES in keys else []
    return TimerLog("verl", list(rows), whole, nested, measures, notes, global_steps=updates)
