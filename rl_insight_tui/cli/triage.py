"""`triage`: one screenful that says where the time went, and who is to blame."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths, add_quote_flag

if TYPE_CHECKING:
    from rl_insight_tui.store.run import Run

_OF_THE_REPLAY = ("error", "is_trusted", "saves_ns", "bound")
_LISTS = ("account", "findings", "breakdown", "clocks", "notes", "timers")


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    add_json_flag(form)
    form.add_argument("--markdown", action="store_true", help="print Markdown, for a chat or an issue")
    parser.add_argument(
        "--brief", action="store_true", help="print a few kB of JSON: the main things, and what to run next"
    )
    parser.add_argument("--ascii", action="store_true", help="draw in ASCII (the default outside UTF-8)")
    add_quote_flag(parser)
    add_paths(parser)


def _document(run: "Run") -> dict[str, Any]:
    from dataclasses import asdict

    from rl_insight_tui.analysis.collectives.clocks import estimate_clocks
    from rl_insight_tui.analysis.series.tree import as_json
    from rl_insight_tui.findings.steps.engines import server_findings
    from rl_insight_tui.report.ending import with_job
    from rl_insight_tui.report.engines import engine_verdict
    from rl_insight_tui.report.subject import triage_of

    if not run.drawn_lanes:
        lists: dict[str, list[object]] = {key: [] for key in _LISTS}
        lists["findings"] += (finding.as_json() for finding in server_findings(run))
        message = engine_verdict(run)
        verdict = {"cause": None, "share": None, "message": message, "pool": None} if message else None
        return dict(**with_job(run, verdict), replay=None, step_ns=None, **lists)
    result = triage_of(run)
    return dict(
        **with_job(run, asdict(result.verdict)),
        account=result.account.to_dicts(),
        findings=[finding.as_json() for finding in result.findings],
        replay=result.together and {key: getattr(result.together, key) for key in _OF_THE_REPLAY},
        step_ns=result.step_ns,
        breakdown=result.breakdown.to_dicts(),
        clocks=[asdict(clock) for clock in estimate_clocks(run)],
        notes=result.notes,
        timers=[as_json(run, run.log)] if run.log else [],
    )


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    if args.brief and args.markdown:
        args.parser.error("--brief prints JSON, so it cannot go with --markdown")
    run = loading.open_run(args, needs_steps=False)
    if args.brief:
        from rl_insight_tui.cli.brief import brief

        output.print_json(run.origin_ns, **brief(args, run, _document(run)))
    elif args.json:
        output.print_json(run.origin_ns, **_document(run))
    else:
        from rl_insight_tui.render.markdown import markdown_lines
        from rl_insight_tui.report.subject import Subject
        from rl_insight_tui.report.triage import run_report

        report = run_report(
            Subject(
                run, is_shared=args.markdown, quotes=args.quote or (sys.stdout.isatty() and not args.markdown)
            )
        )
        if args.markdown:
            output.print_lines(markdown_lines(report), args.ascii)
        else:
            output.print_report(report, args.ascii)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "triage",
    "say where the time went and who is to blame, in one screenful",
    "triage outputs/profile --markdown",
    _add_arguments,
    _run,
)
