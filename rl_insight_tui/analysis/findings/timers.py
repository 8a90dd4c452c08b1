"""Not built yet."""

from collections.abc import Iterable

from rl_insight_tui.analysis.findings.model import Occurrence
from rl_insight_tui.analysis.findings.scene import Scene


def detect(scene: Scene) -> Iterable[Occurrence]:
    return ()
