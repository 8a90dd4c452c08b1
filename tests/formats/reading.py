"""What a reader yields for a file, before anything is derived from it."""

from types import SimpleNamespace

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.model import Batch, Recording
from rl_insight_tui.formats.registry import detect


def read(path):
    problems, batches = ProblemLog(str(path)), []
    found = SimpleNamespace(recordings=[], events=[], collectives=[])
    for item in detect(path).read(path, problems):
        if isinstance(item, Batch):
            batches.append(item)
            found.collectives += item.collectives.values()
        elif isinstance(item, Recording):
            found.recordings.append(item)
            for batch in batches:
                labels = (item.labels[number] for number in batch.label)
                found.events += zip(labels, batch.start_ns.tolist(), batch.duration_ns.tolist(), strict=True)
            batches = []
    found.problems = {problem.kind: problem for problem in problems}
    return found
