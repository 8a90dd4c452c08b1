"""Files that tell of a job but hold no step: the logs of single ranks, dumps, and an engine's log."""

import os
import re
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path

from rl_insight_tui.assemble.logs.parts import LaunchFiles, Part, stem
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.formats.dumps import flight, stacks
from rl_insight_tui.formats.dumps.model import rank_of_file
from rl_insight_tui.formats.logs import wandb
from rl_insight_tui.formats.logs.console.detection import NAME as CONSOLE
from rl_insight_tui.formats.logs.folders import WANDB_FOLDER
from rl_insight_tui.frameworks.engines import SAMPLES
from rl_insight_tui.frameworks.places import PLACES
from rl_insight_tui.frameworks.rllib.settings import is_trials_error
from rl_insight_tui.frameworks.series import GPU_SAMPLES, ROWS
from rl_insight_tui.frameworks.settings import SETTINGS, Stated
from rl_insight_tui.frameworks.signs import CLOCK_SPAN, SIGNS, Signs

_SAY_NOTHING = {
    ROWS,
    PLACES,
    GPU_SAMPLES,
    CLOCK_SPAN,
    SETTINGS,
    WANDB_FOLDER,
}  # A file with no step needs some other attachment to be kept.
_MEMBER = re.compile(
    r"(?i)[-_.]?(?<![a-z])(?<!lora[-_.])(?:(?:local_?|global_?)?rank|node|worker|host|proc|task)[-_.]?\d+"
)
_STREAM = re.compile(r"(?i)[-_.]?(?:std(?:out|err)|(?<=[-_.])(?:err|error|out))$")
_STREAM_FIRST = re.compile(r"(?i)^(?:std)?(?:out(?:put)?|err(?:or)?)s?(?:[-_.]|$)")
_JOB_ID = re.compile(r"\d{4}")
_ATTEMPT = re.compile(r"attempt_\d+")  # torchrun's --log-dir has attempt_N/LOCAL_RANK/stderr.log.
_SERVER = re.compile(r"(?i)serve|vllm|sglang|engine|rollout|infer")  # An engine's own log is named so.
_LEVELS = 3  # A job's dumps lie at most this many folders below its console.
_HOST_LEVELS = 3  # A host's dumps lie at most this many folders below that of all hosts.


def tells_of_a_job(launch: LaunchFiles) -> bool:
    if launch.main.rows.format == wandb.NAME and any(
        e.values for e in launch.main.held.read(SETTINGS, Stated)
    ):
        return True
    return launch.is_strided or any(part.held.blocks.keys() - _SAY_NOTHING for part in launch.parts)


def is_stray(launch: LaunchFiles) -> bool:
    """Whether only some errors, of no program that trains, set its files apart from any other text."""
    files = [part.held for part in launch.every_part]
    if is_trials_error(launch.main.path) or any(e.blocks.keys() - _SAY_NOTHING != {SIGNS} for e in files):
        return False
    return not any(each.is_of_a_job for held in files for each in held.read(SIGNS, Signs))


def job_name(path: Path) -> tuple[Path, str, bool]:
    """The folder and the name that the files of one job share, and whether this is one member's file."""
    folder, name = path.parent, _STREAM.sub("", stem(path))
    if _JOB_ID.search(name):  # Only a job's number shows that `err/error_123` belongs to `out/output_123`.
        name = _STREAM_FIRST.sub("", name, 1)
        folder = folder.parent if _STREAM_FIRST.fullmatch(folder.name) else folder
    is_member = _MEMBER.search(name) is not None
    if _MEMBER.fullmatch(folder.name) or (folder.name.isdigit() and _ATTEMPT.fullmatch(folder.parent.name)):
        folder, is_member = folder.parent, True
    return folder, _MEMBER.sub("", name), is_member


def _is_whole_job(part: Part) -> bool:
    """Whether the file is all that a launch wrote, as a console is, and not one process's share of it."""
    is_server = SAMPLES in part.held.blocks and _SERVER.search(part.path.name)
    return part.rows.format in (CONSOLE, wandb.NAME) and not job_name(part.path)[2] and not is_server


def _group(part: Part) -> Hashable:
    folder, name, _ = job_name(part.path)
    return (folder, name) if part.rows.format in (CONSOLE, wandb.NAME) else folder


def by_wandb_folder(launches: Sequence[LaunchFiles]) -> dict[str, int]:
    return {each.wandb_folder: at for at, each in enumerate(launches) if each.wandb_folder}


def with_leftovers(
    stepped: Sequence[LaunchFiles], leftovers: Sequence[LaunchFiles]
) -> tuple[list[LaunchFiles], list[LaunchFiles]]:
    """The launches with steps, each with the files that lie beside it, and the launches that have none."""
    # In a file with several starts from the first step, one that ended too soon to be timed is a launch too.
    firsts = {each.main.held: each.pace.steps[0] for each in reversed(stepped)} if leftovers else {}
    short = {
        e: None for e in leftovers if len(e.pace.steps) and e.pace.steps[0] <= firsts.get(e.main.held, -1)
    }
    groups = grouped((each for each in leftovers if each not in short), lambda each: _group(each.main))
    launches, count = list(stepped), len(stepped)
    named = {job_name(part.path)[:2]: at for at, each in enumerate(launches) for part in each.parts}
    shares, of_wandb = [], by_wandb_folder(launches) if groups else {}
    for key, own in groups.items():
        group = LaunchFiles(tuple(part for each in own for part in each.parts))
        if isinstance(key, tuple) and key in named:
            launches[named[key]] = launches[named[key]].beside(group)
        elif (same := of_wandb.get(group.wandb_folder or "")) is not None:
            launches[same] = launches[same].beside(group)
        elif _is_whole_job(group.main):
            of_wandb |= {group.wandb_folder: len(launches)} if group.wandb_folder else {}
            launches.append(group)
        else:
            shares.append(group)
    is_only_job = len(launches) == 1
    # The logs of ranks come first, so that dumps can join them.
    for group in sorted(shares, key=lambda each: each.main.rows.format != CONSOLE):
        at = _nearest(launches, group.main)
        if at is None and is_only_job:
            at = 0
        if at is None:
            launches.append(group)
        else:
            launches[at] = launches[at].beside(group)
    return launches[:count], [*launches[count:], *short]


def _nearest(launches: Sequence[LaunchFiles], part: Part) -> int | None:
    """The launch in the nearest folder above a file. Of several there, it is the one that ended nearest."""
    homes = [job_name(each.main.path)[0] for each in launches]
    above = [job_name(part.path)[0], *job_name(part.path)[0].parents][: _LEVELS + 1]
    for folder in above:
        if near := [at for at, home in enumerate(homes) if home == folder]:
            numbers = set(re.findall(r"\d{4,}", str(part.path.relative_to(folder))))  # This is a job's id.
            return min(
                reversed(near),
                key=lambda at: (
                    numbers.isdisjoint(re.findall(r"\d{4,}", launches[at].main.path.name)),
                    round(abs(_written_s(launches[at].main) - _written_s(part)) / 60),
                ),
            )
    # `logs/` and `dumps/` may lie side by side. Two folders of one form are two jobs.
    beside = [at for at, home in enumerate(homes) if home.parent == above[0].parent]
    if len(beside) == 1 and all(
        each.rows.format != part.rows.format for each in launches[beside[0]].every_part
    ):
        return beside[0]
    return None


def _written_s(part: Part) -> float:
    try:
        return os.stat(part.held.source.files[0]).st_mtime
    except OSError:
        return 0


def _has_each_rank_once(launches: Sequence[LaunchFiles]) -> bool:
    parts = [part for each in launches for part in each.parts]
    ranks = {rank_of_file(part.path, part.rows.format == flight.NAME) for part in parts}
    return None not in ranks and len(ranks) == len(parts)


def _neighbourhood(level: int, launch: LaunchFiles) -> tuple[str, ...]:
    return launch.parts[0].rows.format, *launch.parts[0].path.parts[: -level - 1]


def with_hosts_joined(leftovers: Sequence[LaunchFiles]) -> list[LaunchFiles]:
    """Joins neighbouring folders of one format unless they share a rank, as those of two jobs do."""
    dumps = [each for each in leftovers if each.parts[0].rows.format in (flight.NAME, stacks.NAME)]
    others = [each for each in leftovers if each.parts[0].rows.format not in (flight.NAME, stacks.NAME)]
    for level in range(1, _HOST_LEVELS + 1):
        near = grouped(dumps, partial(_neighbourhood, level))
        dumps = []
        for own in near.values():
            whole = LaunchFiles(tuple(part for each in own for part in each.parts))
            dumps += [whole] if _has_each_rank_once(own) else own
    return others + dumps
