"""The data of a run that belongs to no capture: logs, trial configs and expert load."""

from collections.abc import Iterator

import msgspec
import numpy as np

from rl_insight_tui.analysis.experts.dumps import FORM, dump_folders
from rl_insight_tui.export.paths import origins
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.formats.torch.expert_dump import LOADS
from rl_insight_tui.frameworks.rllib.settings import CONFIG
from rl_insight_tui.frameworks.series import GPU_SAMPLES, ROWS, SERIES, Series
from rl_insight_tui.frameworks.timers import ATTACHMENT as TIMERS, Pairing, TimerLog
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.log import Log
from rl_insight_tui.store.run import Run

# A `Log` has these, merged and filtered. Any other source's are a part of one, or a second copy.
_OF_LOGS = (TIMERS, ROWS, SERIES, GPU_SAMPLES)


def stored(attachments: Attachments, origin: str = "") -> Iterator[Attachment]:
    """Of a log's file only a trial's listed settings are taken, so nothing from a console leaves unasked."""
    for kind in attachments.blocks:
        if kind in _OF_LOGS or (ROWS in attachments.blocks and kind != CONFIG):
            continue
        yield from (Attachment(kind, value, origin) for value in attachments.read(kind, msgspec.Raw))


def loose_attachments(run: Run, options: LoadOptions) -> Iterator[Attachment]:
    """What the filters leave of them."""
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
