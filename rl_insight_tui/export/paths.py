"""Paths as an export gives them: relative to the run, since the rest names the sender's machine."""

import os
from collections import Counter
from pathlib import Path

from rl_insight_tui.analysis.experts.dumps import dump_folders
from rl_insight_tui.base.privacy import public_path
from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.rllib.settings import CONFIG, TRIAL_FILES
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.store.run import Run


def origins(run: Run) -> dict[Source, str]:
    """The path by which each log, trial or expert dump is known. Their folders can carry meaning."""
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
    """Two of the user's paths may end alike. The files of one folder stay together."""
    counts = Counter(found.values())
    folders = list(dict.fromkeys(s.path.parent for s, origin in found.items() if counts[origin] > 1))
    return {
        source: f"{folders.index(source.path.parent) + 1}/{origin}"
        if source.path.parent in folders
        else origin
        for source, origin in found.items()
    }
