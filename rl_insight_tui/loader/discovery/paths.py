"""What a capture's path says about it. The naming rules themselves are in `frameworks`."""

import re
from dataclasses import replace
from pathlib import PurePath

from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.nsight.report import export_beside
from rl_insight_tui.frameworks.framework import NUMBER, PathFacts
from rl_insight_tui.frameworks.registry import path_facts

_STEP_FOLDER = re.compile(rf"(?:global_)?step[_-]?({NUMBER})")


def read_path(path: PurePath) -> PathFacts:
    """`path` is a trace file or an `*_ascend_pt` folder, and should be absolute."""
    if export := export_beside(path):
        return PathFacts(skip_reason=f"its export, {printable(export)}, is read instead")
    facts = path_facts(path)
    numbered = filter(None, (_STEP_FOLDER.fullmatch(name) for name in path.parts[-2:-4:-1]))
    if facts.step is None and (folder := next(numbered, None)):
        return replace(facts, step=int(folder[1]))
    return facts
