"""Dumps that were gathered from several hosts, each into its own folder, are one job's."""

from collections.abc import Sequence
from functools import partial

from rl_insight_tui.assemble.logs.parts import LaunchFiles
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.formats.dumps import flight, stacks
from rl_insight_tui.formats.dumps.model import rank_of_file

_LEVELS = 3  # A host's dumps lie at most this many folders below that of all hosts.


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
    for level in range(1, _LEVELS + 1):
        near = grouped(dumps, partial(_neighbourhood, level))
        dumps = []
        for own in near.values():
            whole = LaunchFiles(tuple(part for each in own for part in each.parts))
            dumps += [whole] if _has_each_rank_once(own) else own
    return others + dumps
