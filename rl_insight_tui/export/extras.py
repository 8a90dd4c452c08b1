"""The data of a run that belongs to no capture: timers, trial configs and expert load."""

from collections.abc import Iterator

import msgspec

from rl_insight_tui.analysis.experts.dumps import FORM, dump_folders
from rl_insight_tui.assemble.logs import Log
from rl_insight_tui.export.paths import origins
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.formats.torch.expert_dump import LOADS
from rl_insight_tui.frameworks.timers import ATTACHMENT as TIMERS, Pairing, TimerLog
from rl_insight_tui.loader.capture import Attachments
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run


def stored(attachments: Attachments, origin: str = "") -> Iterator[Attachment]:
    for kind in attachments.blocks:
        yield from (Attachment(kind, value, origin) for value in attachments.read(kind, msgspec.Raw))


def loose_attachments(run: Run, options: LoadOptions) -> Iterator[Attachment]:
    """What the filters leave of them."""
    origin_of = origins(run)
    forms = {source: f.form for f in dump_folders(run) if f.passes(options) for source in f.sources}
    for each in run.attachments:
        origin = origin_of[each.source]
        if LOADS in each.blocks and each.source not in forms:
            continue
        # Timers that are no `Log` are a second copy of one.
        yield from (item for item in stored(each, origin) if item.kind not in (TIMERS, FORM))
        if isinstance(each, Log) and each.kept:
            yield Attachment(TIMERS, _kept_timers(each), origin)
        if each.source in forms:
            yield Attachment(FORM, forms[each.source], origin)


def _kept_timers(log: Log) -> TimerLog:
    timers = log.timers.only(log.kept)
    if log.is_joined and log.lane:
        timers.pairing = Pairing(log.lane, [log.run_steps.get(row) for row in log.kept])
    return timers
