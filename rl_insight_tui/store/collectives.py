"""The communication events of a whole run, as one frame."""

import msgspec
import numpy as np
import polars as pl

from rl_insight_tui.base.memo import memoize
from rl_insight_tui.formats.model import Collective, Label, Numbering
from rl_insight_tui.loader.cache.shard import CollectiveColumns
from rl_insight_tui.store.events import lane_of_capture
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import COLLECTIVES


@memoize
def read_collectives(run: Run) -> pl.DataFrame:
    """Returns COLLECTIVES rows by capture and start.

    A frame for each of thousands of captures would take seconds.
    """
    labels: Numbering[tuple[str, str]] = Numbering()
    details: Numbering[Collective] = Numbering()
    parts = []
    for number, capture in enumerate(run.captures):
        stored, shift_ns = capture.summary.collectives, capture.offset_ns - run.origin_ns
        with capture.stored() as shard:
            start_ns, end_ns, launch_ns, label, event, detail = shard.columns(
                stored.columns, CollectiveColumns
            )
            if not len(event):
                continue
            own_labels = shard.value(capture.summary.labels, list[Label])
            own_details = shard.value(stored.details, list[Collective])
        number_of_label = np.empty(len(own_labels), np.int64)
        for each in set(label.tolist()):
            number_of_label[each] = labels[own_labels[each].name, own_labels[each].track]
        label = number_of_label[label]
        detail = details.numbers(own_details, len(own_details))[detail]
        times_ns = start_ns + shift_ns, end_ns + shift_ns, launch_ns + shift_ns
        parts.append(np.array([np.full_like(event, number), event, *times_ns, launch_ns >= 0, label, detail]))
    if not parts:
        return COLLECTIVES.to_frame()
    owner, event, start_ns, end_ns, launch_ns, was_launched, label, detail = np.concatenate(parts, axis=1)
    fields = {name: COLLECTIVES[name] for name in Collective.__struct_fields__}
    return (
        pl.DataFrame([msgspec.structs.astuple(each) for each in details], fields, orient="row")
        .gather(detail)
        .hstack(
            pl.DataFrame(list(labels), {"name": pl.String, "track": pl.String}, orient="row").gather(label)
        )
        .with_columns(
            lane=lane_of_capture(run).gather(owner),
            capture=owner.astype(np.int32),
            event=event,
            start_ns=start_ns,
            end_ns=end_ns,
            launch_ns=pl.when(pl.Series(was_launched > 0)).then(pl.Series(launch_ns)),
        )
        .select(COLLECTIVES.names())
    )
