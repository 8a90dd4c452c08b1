"""The default command: the explorer on a terminal, and a summary when piped."""

import argparse
import sys

from rl_insight_tui.cli import summary
from rl_insight_tui.cli.arguments import DONE, Command, add_paths, load_options


def _run(args: argparse.Namespace) -> int:
    if not (sys.stdout.isatty() and sys.stdin.isatty()):
        return summary.COMMAND.run(argparse.Namespace(**vars(args), by="phase", json=False))

    from rl_insight_tui.analysis.live import LiveLoad

    # Started first, so that captures load while Textual is being imported.
    with LiveLoad(args.paths, load_options(args)) as load:
        from rl_insight_tui.app.explorer import Explorer

        app = Explorer(load)
        app.run()

    from rl_insight_tui.cli import loading

    if load.error:
        raise load.error
    state = load.state
    if app.return_code or not state.finished or state.run is None:
        return app.return_code or DONE
    loading.report_problems(state.run.problems)
    loading.require_lanes(state.run, load.options, state.loaded)
    return loading.exit_status(args, state.run.problems)


COMMAND = Command("open", "explore a run (the default command)", "outputs/profile --steps 2", add_paths, _run)
