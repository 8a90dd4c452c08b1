"""`whatif`: replay the steps with a change, and say how long they would take."""

import argparse
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NoReturn

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import number_ranges, printable
from rl_insight_tui.cli.arguments import Command, add_json_flag, add_paths

if TYPE_CHECKING:
    from rl_insight_tui.analysis.replay.change import Change
    from rl_insight_tui.analysis.series.split import Split
    from rl_insight_tui.report.whatif import WhatIf
    from rl_insight_tui.store.run import Run

_NAMES_LISTED = 20
_BEST = "best"
_ONE_POOL = "--split needs a pool that generates and another that trains; try --overlap-rollout"


def _counts(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,6}) *: *([1-9][0-9]{0,6})", text.strip())):
        raise argparse.ArgumentTypeError(
            f"expected the GPUs of rollout and of training, such as 6:2, not {text!r}"
        )
    return int(match[1]), int(match[2])


def _scaled(text: str) -> tuple[str, float]:
    if not (match := re.fullmatch(r"(.+)=\s*([0-9]{1,3}(?:\.[0-9]*)?|\.[0-9]+)", text.strip())):
        raise argparse.ArgumentTypeError(
            f"expected a phase and a factor below 1000, such as rollout_generate=0.5, not {text!r}"
        )
    return match[1].strip(), float(match[2])


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("changes, which combine")
    group.add_argument(
        "--fix-rank",
        action="append",
        default=[],
        metavar="LIST",
        help="give these ranks the times of their peers: 3,5 or 4-7, or a lane such as rollout-r2",
    )
    group.add_argument(
        "--balance", action="append", default=[], metavar="PHASE", help="spread this phase's work evenly"
    )
    group.add_argument(
        "--scale",
        action="append",
        default=[],
        type=_scaled,
        metavar="PHASE=FACTOR",
        help="multiply this phase's time, such as rollout_generate=0.5",
    )
    group.add_argument("--free-comm", action="store_true", help="let transfers take no time")
    group.add_argument(
        "--overlap-rollout", action="store_true", help="run rollout beside training; gives a bound"
    )
    group.add_argument(
        "--split",
        type=lambda text: text if text == _BEST else _counts(text),
        metavar="ROLLOUT:TRAIN",
        help="give two pools these GPUs, such as 6:2, or `best` for the quickest split",
    )
    group.add_argument(
        "--gpus", type=_counts, metavar="ROLLOUT:TRAIN", help="the present split, where the files do not say"
    )
    add_json_flag(parser)
    parser.add_argument("--ascii", action="store_true", help="draw in ASCII (the default outside UTF-8)")
    add_paths(parser)


def _refuse(args: argparse.Namespace, message: str) -> NoReturn:
    parser: argparse.ArgumentParser = args.parser
    parser.error(printable(message))


def _listed(names: Iterable[str]) -> str:
    known = list(names)
    return ", ".join(known[:_NAMES_LISTED]) + (" and more" if len(known) > _NAMES_LISTED else "") or "none"


def _lanes(args: argparse.Namespace, run: "Run") -> frozenset[str]:
    """Returns the lanes that --fix-rank names.

    A rank that several pools have is the first pool's. The others are named by their lanes.
    """
    by_rank = {lane.rank: lane.label for lane in reversed(run.lanes) if lane.rank is not None}
    labels = set()
    for word in (word.strip() for text in args.fix_rank for word in text.split(",")):
        bounds = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", word)
        ranks = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else range(0)
        if word in run.lane_numbers:
            labels.add(word)
        elif ranks and all(rank in by_rank for rank in ranks):
            labels.update(by_rank[rank] for rank in ranks)
        else:
            others = [lane.label for lane in run.lanes if by_rank.get(lane.rank or 0) != lane.label]
            known = f"its ranks are {number_ranges(by_rank)}" if by_rank else "it names no ranks"
            more = f", and its other lanes are {_listed(others)}" if others else ""
            _refuse(args, f"{run.name} has no rank {word!r}; {known}{more}")
    return frozenset(labels)


def _phase(args: argparse.Namespace, run: "Run", name: str) -> str:
    from rl_insight_tui.frameworks.phases import SHORT_NAMES

    known = {SHORT_NAMES.get(phase): phase for phase in run.phases} | {phase: phase for phase in run.phases}
    if name not in known:
        _refuse(args, f"{run.name} has no phase {name!r}; its phases are {_listed(run.phases)}")
    return known[name]


def _change(args: argparse.Namespace, run: "Run") -> "Change":
    from rl_insight_tui.analysis.replay.change import Change, Fix
    from rl_insight_tui.frameworks.phases import ROLLOUT

    lanes = _lanes(args, run)
    if lanes and not any(
        a.label not in lanes and a.pool == run.lane(b).pool for b in lanes for a in run.lanes
    ):
        _refuse(args, "--fix-rank leaves no peer whose times these ranks could take; try --scale")
    if args.overlap_rollout:
        _phase(args, run, ROLLOUT)
    return Change(
        fixes=(Fix(lanes),) if lanes else (),
        balance=tuple(_phase(args, run, name) for name in args.balance),
        scale=tuple((_phase(args, run, name), factor) for name, factor in args.scale),
        free_comm=args.free_comm,
        overlap_rollout=args.overlap_rollout,
    )


def _splits(
    args: argparse.Namespace, run: "Run", now: "Split | None", best: "Callable[[Split], Split | None]"
) -> "tuple[Split, Split]":
    """The present split and the one that was asked for."""
    from rl_insight_tui.analysis.series.split import Split

    if not (now := Split(*args.gpus) if args.gpus else now):
        _refuse(args, f"{run.name} does not say how many GPUs each pool has; add --gpus, as in --gpus 4:4")
    if not (new := best(now) if args.split == _BEST else Split(*args.split)):
        _refuse(args, f"{run.name} does not tell how long each pool works")
    return now, new


def _from_timers(args: argparse.Namespace, run: "Run") -> "WhatIf":
    from rl_insight_tui.analysis.replay.change import Change
    from rl_insight_tui.analysis.series.whatif import Pools, changed_steps
    from rl_insight_tui.report.whatif import WhatIf

    assert run.log
    if args.fix_rank or args.free_comm:
        _refuse(args, "a log has timers and no ranks, so --fix-rank and --free-comm do not apply to it")
    change = Change(
        balance=tuple(args.balance), scale=tuple(args.scale), overlap_rollout=args.overlap_rollout
    )
    pools = Pools(run.log)
    if args.split and not pools.has_two:
        _refuse(args, _ONE_POOL)
    splits = _splits(args, run, pools.split, pools.best) if args.split else None
    try:
        result = changed_steps(run.log, change, splits)
    except InputError as error:
        _refuse(args, str(error))
    return WhatIf(run, change, result, splits, splits and pools.best(splits[0]))


def _from_traces(args: argparse.Namespace, run: "Run") -> "WhatIf":
    from rl_insight_tui.analysis.account.split import traced_pools
    from rl_insight_tui.analysis.replay.result import replay
    from rl_insight_tui.report.whatif import WhatIf

    change = _change(args, run)
    if not args.split:
        return WhatIf(run, change, replay(run, change))
    if not (pools := traced_pools(run)):
        _refuse(args, _ONE_POOL)
    if not change.is_empty:
        _refuse(args, "on traces, --split combines with no other change")
    now, new = _splits(args, run, pools.split, pools.best)
    return WhatIf(run, change, pools.with_split(now, new), (now, new), pools.best(now))


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    if args.gpus and not args.split:
        _refuse(args, "--gpus only says what --split starts from")
    run = loading.open_run(args)

    from rl_insight_tui.analysis.replay.result import can_replay
    from rl_insight_tui.report.whatif import assumptions, whatif_report

    if not run.is_log_only and not can_replay(run):
        message = "does not record which actor waits for which, so it cannot be replayed; see `triage`"
        raise InputError("no_replay", f"{run.name} {message}")
    subject = _from_timers(args, run) if run.is_log_only else _from_traces(args, run)
    result = subject.result
    if args.json:
        unknown = {} if result.is_trusted else {"predicted_ns": None}
        totals = {name: getattr(result, name) for name in ("measured_ns", "replayed_ns", "predicted_ns")}
        splits = zip(("now", "tried", "best"), (*(subject.splits or ()), subject.best), strict=False)
        output.print_json(
            run.origin_ns,
            **totals | unknown,
            bound=result.bound,
            error=result.error,
            saves_ns=result.saves_ns,
            change=subject.describe(),
            assumptions=list(assumptions(subject)),
            split=subject.splits and {name: each and each._asdict() for name, each in splits},
            steps=[row | unknown for row in result.steps.to_dicts()],
        )
    else:
        output.print_report(whatif_report(subject), args.ascii)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "whatif",
    "replay the steps with a change, and say what it would save",
    "whatif outputs/profile --fix-rank 3 --scale rollout_generate=0.5",
    _add_arguments,
    _run,
)
