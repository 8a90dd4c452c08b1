"""The dicts that the Hugging Face trainer prints. They name no step, so their steps are inferred."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.frameworks.log_rules import Fields, dict_fields
from rl_insight_tui.frameworks.places import Progress
from rl_insight_tui.frameworks.series import MAX_STEP, Series

TRAIN_RUNTIME = "train/train_runtime"
EVAL_RUNTIME = regex(r"eval/(?:.*_)?runtime")
STEP = "train/global_step"
_PRINTED_STEPS = (STEP, "train/step", "train/global_step/max_steps")
_DICTS_FOR_A_LOST_ONE = 30
_VAGUE_FACTOR = 1.3  # A closing dict that bounds the steps more widely may fit several strides.
_REGULAR_SHARE = 0.9  # of the dicts. The first step and the last may be logged out of turn.
PACE_KEYS = ("train/step_time", "train/grad_norm", "train/objective/kl", "train/loss")
PRINTED_ERROR = 1e-3  # A recent release prints four digits.


def logged_key(key: str) -> str:
    """A key of the console or of `trainer_state.json`, as the trainer spells it for wandb and TensorBoard."""
    return f"{key[:4]}/{key[5:]}" if key.startswith(("eval_", "test_")) else f"train/{key}"


class DictReader:
    """The dicts name no step, so they are counted here and get their numbers from `step_numbers`."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, line: str) -> Iterator[tuple[int, Fields]]:
        if (middle := line.find("'epoch': ")) < 0 or (start := line.rfind("{'", 0, middle)) < 0:
            return
        if (end := line.find("}", middle)) < 0:
            return
        fields = {logged_key(key): value for key, value in dict_fields(line[start:end]).items()}
        is_apart = TRAIN_RUNTIME in fields or any(map(EVAL_RUNTIME.fullmatch, fields))
        if is_apart or not fields.keys().isdisjoint(PACE_KEYS):
            self._count += not is_apart
            yield self._count, fields


def _on_stride(steps: Ints) -> Ints | None:
    """Those of some counts that lie on a regular stride, if nearly all do."""
    rises = np.diff(steps)
    stride = int(np.median(rises[rises > 0])) if (rises > 0).any() else int(steps[0])
    fits = (steps % max(stride, 1) == 0) | (steps == 1)
    return steps[fits] if stride and fits.sum() >= _REGULAR_SHARE * len(steps) - 1 else None


def _total(series: Series) -> tuple[int, int]:
    """The fewest and the most steps that the closing dict allows, whose speed has only three decimals."""
    runtime, speed = series.column(TRAIN_RUNTIME), series.column("train/train_steps_per_second")
    if not runtime or not speed or len(runtime.rows) > 1:
        return 0, 0
    total, error = runtime.values[0] * speed.values[0], runtime.values[0] * (0.0005 + speed.values[0] / 1e3)
    return (math.ceil(total - error), int(total + error)) if 0 < total + error < MAX_STEP else (0, 0)


def _fitting(least: int, most: int, count: int) -> tuple[int, int] | None:
    """The roundest stride at which so many dicts fit so many steps, and how many dicts come out of turn.

    `logging_first_step` adds a dict, and wandb's copy of a console may have lost a few.
    """
    for unit, early in product((100, 50, 10, 5, 1), (0, 1)):
        stride = most // max(count - early, 1) // unit * unit
        if stride > early < count and least < stride * (count - early + 1 + count // _DICTS_FOR_A_LOST_ONE):
            return stride, early
    return None


def _is_resumed(series: Series) -> bool:
    """Whether the first dict is further into the epoch than the others' spacing allows."""
    epochs = column.values if (column := series.column("train/epoch")) else np.zeros(0)
    return len(epochs) > 2 and bool(
        epochs[0] - 0.01 > 3 * (epochs[-1] - epochs[0] + 0.01) / (len(epochs) - 2)
    )


def _without_echoes(series: Series, rows: Ints) -> Ints:
    """A callback or another host may print each dict again, perhaps with other digits."""
    is_new = np.arange(len(rows)) == 0
    for column in series.columns:
        values = np.full(len(series.steps), np.nan)
        values[column.rows] = column.values
        own = np.nan_to_num(values[rows], nan=np.inf)
        is_new[1:] |= (
            ~np.isclose(own[1:], own[:-1], PRINTED_ERROR, 0) & np.isfinite(own[1:]) & np.isfinite(own[:-1])
        )
    copies = np.diff(np.flatnonzero(is_new), append=len(rows))
    return (
        rows[is_new]
        if len(copies) > 1 and np.mean(copies == copies[0]) >= _REGULAR_SHARE and copies[0] > 1
        else rows
    )


def step_numbers(series: Series, offsets: Ints, bar: Progress | None, stride: int | None) -> Ints | None:
    """The step of each dict, by the progress bar or the stated `stride`. It is None where nothing tells."""
    paced = concat(ints(each.rows) for each in series.columns if each.name in PACE_KEYS)
    # The closing dict holds the metrics of the steps since the last row, and lies on no stride.
    closing = ints(column.rows if (column := series.column(TRAIN_RUNTIME)) else [])
    least, most = (max(bar.done),) * 2 if bar else _total(series)
    if len(rows := np.setdiff1d(paced, closing)):
        numbers = _numbers_of_rows(series, _without_echoes(series, rows), offsets, bar, stride)
    else:
        numbers = np.zeros(len(series.steps), np.int64) if 0 < most <= _VAGUE_FACTOR * least else None
    is_last = len(closing) and closing[-1] > rows.max(initial=-1)
    if numbers is not None and is_last and numbers[-1] < least <= most:
        numbers[closing[-1] :] = next(
            most - most % n for n in (100, 50, 10, 5, 1) if most - most % n >= least
        )
    return numbers


def _numbers_of_rows(
    series: Series, rows: Ints, offsets: Ints, bar: Progress | None, stride: int | None
) -> Ints | None:
    counts = rows.searchsorted(np.arange(len(series.steps)), "right")
    # A callback may print the step with its dict.
    told = next(filter(None, map(series.column, _PRINTED_STEPS)), None)
    if told and np.isin(rows, told.rows).all() and ((told.values >= 0) & (told.values <= MAX_STEP)).all():
        return ints(np.append(0, told.values))[told.rows.searchsorted(np.arange(len(counts)), "right")]
    if bar:
        done, at = ints([0, *bar.done, bar.done[-1]]), ints(bar.offsets).searchsorted(offsets)
        for near in (done[at], done[at + 1]):
            # Where wandb has overwritten the bar, its lone count may be far later than a lone dict.
            is_dense = len(rows) > 1 or len(bar.done) > 2 or bar.done[-1] == 1
            if (
                is_dense
                and near[rows].all()
                and np.diff(near[rows]).all()
                and _on_stride(near[rows]) is not None
            ):
                own = np.append(0, near[rows])[counts]
                return np.where(np.isin(np.arange(len(counts)), rows), own, np.maximum(own, done[at]))
        # Redirected output comes in bursts, long after the bar. The bar is still drawn again for each dict.
        marked = ints(bar.done)[np.array(bar.is_redrawn) & (done[1:-1] > 0)]
        if (
            len(marked) >= len(rows)
            and (regular := _on_stride(marked)) is not None
            and len(regular) >= len(rows)
        ):
            return np.append(0, regular)[counts]
    if _is_resumed(series):
        return None
    least, most = (max(bar.done),) * 2 if bar else _total(series)
    fitting = _fitting(least, most, len(rows))
    if stride and (not fitting or fitting[0] != stride):
        fitting = stride, 0
    if not fitting or (not stride and most > _VAGUE_FACTOR * least):
        return None
    return ints(np.maximum((counts - fitting[1]) * fitting[0], counts.clip(max=1)))
