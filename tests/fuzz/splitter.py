"""Runs bytes through the JSON splitter in chunks, as the kineto reader would."""

import json
from dataclasses import dataclass

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.chrome.trace import event_array


@dataclass
class Split:
    events: list
    metadata: dict
    problems: dict
    partial: bool


def split(data, chunk_bytes):
    problems = ProblemLog("trace")
    array = event_array((data[at : at + chunk_bytes] for at in range(0, len(data), chunk_bytes)), problems)
    events = []
    while True:
        for records, decoded in array:
            run = json.loads(records.decode("utf-8", "replace"))
            assert len(run) == len(decoded)
            events += run
        if not array.has_more:
            return Split(events, array.metadata(), {p.kind: p.count for p in problems}, array.partial)
