"""The data of a run that belongs to no capture (logs, trial configs and expert load), and its paths."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from rl_insight_tui.analysis.experts.dumps import FORM, dump_folders
from rl_insight_tui.analysis.job.ending import endings
from rl_insight_tui.analysis.job.goodput import goodput
from rl_insight_tui.analysis.job.model import State
from rl_insight_tui.base.privacy import public_path, public_text
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.exported.job import JOB, StoredEvidence, StoredHours, StoredJob, StoredLaunch
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.formats.torch.expert_dump import LOADS
from rl_insight_tui.frameworks.rllib.settings import CONFIG, TRIAL_FILES
from rl_insight_tui.frameworks.series import GPU_SAMPLES, ROWS, SERIES, Series
from rl_insight_tui.frameworks.settings import SETTINGS, Stated
from rl_insight_tui.frameworks.timers import ATTACHMENT as TIMERS, Pairing, TimerLog
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

# A `Log` has these, merged and filtered. Any other source's are a part of one, or a second copy.
_OF_LOGS = (TIMERS, ROWS, SERIES, GPU_SAMPLES, SETTINGS, JOB)


def stored(attachments: Attachments, origin: str = "") -> Iterator[Attachment]:
    """Yields the attachments that may leave a run.

    Of a log's file only a trial's listed settings are taken, so nothing from a console leaves unasked.
    """
    for kind in attachments.blocks:
        if kind in _OF_LOGS or (ROWS in attachments.blocks and kind != CONFIG):
            continue
        yield from (Attachment(kind, value, origin) for value in attachments.read(kind, msgspec.Raw))


def loose_attachments(run: Run, options: LoadOptions) -> Iterator[Attachment]:
    """Yields the attachments of no capture, as far as the filters leave them."""
    origin_of = origins(run)
    forms = {source: f.form for f in dump_folders(run) if f.passes(options) for source in f.sources}
    for each in run.attachments:
        origin = origin_of[each.source]
        if LOADS in each.blocks and each.source not in forms:
            continue
        yield from (item for item in stored(each, origin) if item.kind != FORM)
        if (log := run.log) and log.kept and log.source == each.source:
            yield Attachment(TIMERS, _kept_timers(log), origin)
            yield Attachment(SERIES, _kept_series(log), origin)
            yield Attachment(JOB, _stored_job(run), origin)
            if (own := run.job.settings).values or own.host_gpus:
                yield Attachment(SETTINGS, Stated(dict(own.values), host_gpus=own.host_gpus), origin)
            if log.samples.columns:
                yield Attachment(GPU_SAMPLES, log.samples, origin)
        if each.source in forms:
            yield Attachment(FORM, forms[each.source], origin)


def _kept_timers(log: Log) -> TimerLog:
    timers = log.timers.only(log.kept)
    timers.name = log.name
    if log.is_joined and log.lane:
        timers.pairing = Pairing(log.lane, [log.run_steps.get(row) for row in log.kept])
    return timers


def _kept_series(log: Log) -> Series:
    series = log.series
    if len(log.kept) < len(log.steps):
        series = series.where(np.isin(series.steps, log.steps[list(log.kept)]))
    return series


def origins(run: Run) -> dict[Source, str]:
    """Returns the path by which each log, trial or expert dump is known. Their folders can carry meaning."""
    found = {each.source: public_path(run.paths, each.source.shown_path) for each in run.attachments}
    for each in run.attachments:
        is_trial = CONFIG in each.blocks or each.source.path.name.startswith(TRIAL_FILES)
        if is_trial and "/" not in found[each.source]:  # the folder is the trial's name
            found[each.source] = "/".join(Path(os.path.abspath(each.source.shown_path)).parts[-2:])
    for folder in dump_folders(run):
        step = None if folder.step is None else f"step_{folder.step}"
        rank = None if folder.rank is None else f"rank{folder.rank}"
        place = [part for part in (step, folder.role, rank) if part]
        for source in folder.sources:
            if not set(place) <= set(found[source].split("/")):
                name = "" if printable(os.path.abspath(source.path)) == folder.path else source.path.name
                found[source] = "/".join([*place, "dump_tensor_data", printable(name)]).rstrip("/")
    return _told_apart(found)


def _told_apart(found: dict[Source, str]) -> dict[Source, str]:
    """Numbers the origins that are alike.

    Two of the user's paths may end alike. The files of one folder stay together.
    """
    counts = Counter(found.values())
    folders = list(dict.fromkeys(s.path.parent for s, origin in found.items() if counts[origin] > 1))
    return {
        source: f"{folders.index(source.path.parent) + 1}/{origin}"
        if source.path.parent in folders
        else origin
        for source, origin in found.items()
    }


def _stored_job(run: Run) -> StoredJob:
    """Returns the job with its endings in our own words, so that no console text leaves with them."""
    spent = goodput(run.job)
    launches = [
        StoredLaunch(
            *life,
            # Whoever opens it later cannot know whether the job still runs.
            (State.UNKNOWN if each.state is State.RUNNING else each.state).value,
            each.cause,
            each.step,
            each.phase,
            list(each.ranks),
            public_text(run.paths, each.message),
            each.brief,
            [
                StoredEvidence(public_path(run.paths, e.path), public_text(run.paths, e.what), e.line, e.rank)
                for e in each.evidence
            ],
            each.checkpoint,
            each.advice,
            list(each.commands),
            list(each.notes),
            list(each.survived),
            each.memory_limit_bytes,
        )
        for life, each in zip(spent.launches, endings(run.job), strict=True)
    ]
    hours = [StoredHours(*row) for row in spent.rows]
    rest = spent.planned_steps, spent.steps_left, spent.left_ns
    return StoredJob(launches, hours, spent.has_clock, *rest, spent.interval_advice)
