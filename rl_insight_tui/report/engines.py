"""The report on an inference engine whose lines lie under no step, as in a server's own log."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rl_insight_tui.analysis.series.engines import unplaced_samples
from rl_insight_tui.analysis.series.metrics import amount, engine_frames
from rl_insight_tui.assemble.logs.engine_steps import timed_mean
from rl_insight_tui.base.text import percent
from rl_insight_tui.findings.steps.engines import server_findings
from rl_insight_tui.frameworks.engines import CACHE_USE, RUNNING, TOKENS_PER_S, WAITING
from rl_insight_tui.report.document import Block, Sentence
from rl_insight_tui.report.subject import Subject
from rl_insight_tui.report.tables.metrics import keys_table
from rl_insight_tui.store.run import Run


def engine_verdict(run: Run) -> str | None:
    if (samples := unplaced_samples(run)) is None:
        return None
    for finding in server_findings(run):
        return f"{finding.message[0].upper()}{finding.message[1:]}."
    means = (timed_mean(pl.col(name)).fill_null(0) for name in (RUNNING, WAITING, TOKENS_PER_S))
    running, waiting, speed, use = samples.select(*means, pl.max(CACHE_USE)).row(0)
    cache = "" if use is None else f" Its KV cache is at most {percent(use)} full."
    return (
        f"The mean engine generates {amount(speed)} tokens/s, with {amount(running)} requests running "
        f"and {amount(waiting)} waiting.{cache}"
    )


def lead(subject: Subject) -> Iterator[Block]:
    if not subject.has_times and (verdict := engine_verdict(subject.run)):
        yield Sentence(verdict, "verdict")


def details(subject: Subject) -> Iterator[Block]:
    if not (verdict := engine_verdict(subject.run)):
        return
    if subject.has_times:
        yield Sentence(f"The engines' lines could not be placed under the steps. {verdict}")
    yield from (Sentence(finding.hint) for finding in server_findings(subject.run))
    if not subject.run.log:
        table = keys_table(engine_frames(subject.run), "")
        yield replace(table, columns=[each for each in table.columns if each.title != "steps"])
