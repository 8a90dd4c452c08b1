"""The run of a load that has logs and no traces."""

from rl_insight_tui.assemble.build import assemble
from rl_insight_tui.assemble.logs import Log, reconstructed_captures
from rl_insight_tui.base.problems import Problem
from rl_insight_tui.loader.load import Loaded
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run


def log_run(name: str, loaded: Loaded, options: LoadOptions, logs: list[Log], problems: list[Problem]) -> Run:
    return assemble(name, loaded, options, reconstructed_captures(loaded, logs), problems)
