"""Which lanes form pipelines, and in what order, from the messages that they exchange inside phases."""

from collections import defaultdict
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.collectives.matches import match_communication
from rl_insight_tui.analysis.replay import thresholds
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.store.run import Run


class Pipelines(NamedTuple):
    stages: dict[str, int]  # by lane, from 0
    heads: dict[str, str]  # by lane, the first stage of its pipeline
    messages: pl.DataFrame  # their MATCHES rows, with `pool`, `step` and `phase`
    phases: set[tuple[str, str | None]]  # each pool and phase that runs as a pipeline


@memoize
def pipelines_of(run: Run) -> Pipelines:
    messages = match_communication(run).filter("point_to_point")
    spans = run.spans.select("lane", "step", "phase", "start_ns")
    messages = (
        messages.join_asof(
            spans if len(messages) else spans.clear(), on="start_ns", by="lane", check_sortedness=False
        )
        .with_columns(pool=run.pool_of())
        .with_columns(
            source=pl.col("lane").get(pl.col("is_source").arg_max()).over("match"),
            target=pl.col("lane").get(pl.col("is_source").arg_min()).over("match"),
        )
        .filter(pl.col("pool").n_unique().over("match") == 1)
        .filter(pl.len().over("lane", "source", "target", "step", "phase") >= thresholds.MIN_MESSAGES)
    )
    # Every stage but the first begins by receiving from the one before it.
    firsts = messages.unique(["lane", "step"], keep="first", maintain_order=True)
    usual = firsts.group_by("lane", "source", maintain_order=True).len().sort("len", maintain_order=True)
    before = dict(usual.select("lane", "source").rows())
    following: defaultdict[str, list[str]] = defaultdict(list)
    for lane, source in before.items():
        if lane != source:
            following[source].append(lane)
    found = [(lane, 0, lane) for lane, source in before.items() if lane == source and following[lane]]
    for lane, stage, head in found:
        found += [(other, stage + 1, head) for other in following[lane]]
    stages, heads = {lane: stage for lane, stage, _ in found}, {lane: head for lane, _, head in found}
    messages = messages.filter(pl.col("lane").is_in(list(stages)))
    return Pipelines(stages, heads, messages, set(messages.select("pool", "phase").unique().rows()))
