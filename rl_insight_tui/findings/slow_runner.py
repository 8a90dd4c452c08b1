"""A Ray env runner samples far more slowly than its peers: a straggler if it always does, or else a tail."""

from collections.abc import Iterator, Sequence
from statistics import median_low

from rl_insight_tui.analysis.ray.actors import trials
from rl_insight_tui.analysis.ray.rounds import SlowRound, slow_rounds
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.intervals import Intervals, ints, locate
from rl_insight_tui.base.text import duration, plural
from rl_insight_tui.findings import long_tail, straggler
from rl_insight_tui.findings.claim import Claim, Ledger, Repair, Rule, lanes_of
from rl_insight_tui.findings.evidence import Evidence, Waits
from rl_insight_tui.frameworks.phases import SAMPLING
from rl_insight_tui.store.lane_names import name_lanes
from rl_insight_tui.store.lane_time import LaneTime


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[SlowRound]]:
    actors = trials(evidence.run)
    for trial, rounds in grouped(slow_rounds(evidence.run), lambda each: each.trial).items():
        starts_ns, ends_ns = ints([each.held_up_ns for each in rounds]).T
        held_up = Intervals.of(starts_ns, ends_ns)
        waits = evidence.lane_time({lane: lane.timeline.idle_in(held_up) for lane in actors[trial]})
        by_round = waits.split(locate(starts_ns, ends_ns, waits.starts_ns), len(rounds))
        for each, waited in zip(rounds, by_round, strict=True):
            last, (start_ns, end_ns) = each.runners[-1], each.held_up_ns
            # Trials share their step numbers, so only a lone trial has a step to shorten.
            has_saving = len(actors) == 1 and not each.is_async
            yield Claim(
                straggler.KIND if last.is_habit else long_tail.KIND,
                ("ray", trial),
                each,
                lanes=[runner.lane for runner in each.runners if runner.is_habit == last.is_habit],
                step=each.step,
                phase=SAMPLING,
                start_ns=last.start_ns if each.is_async else start_ns,
                end_ns=end_ns,
                time=LaneTime.joined([waited, evidence.lane_time(_extra_time(each))]),
                delay_ns=0 if each.is_async else end_ns - start_ns,
                repair=Repair.REMOVE_DELAY if has_saving else Repair.UNKNOWN,
            )


def _extra_time(slow: SlowRound) -> Waits:
    """Returns the time lost to slow runners.

    Where the others go on sampling, that is their own extra time.
    """
    if not slow.is_async:
        return {}
    found = {}
    for runner in slow.runners:
        timeline = runner.lane.timeline
        working = timeline.compute if runner.lane.has_states else timeline.captured
        found[runner.lane] = (working & Intervals.between(runner.start_ns, runner.end_ns)).last(
            runner.extra_ns
        )
    return found


def _explain(evidence: Evidence, claims: Sequence[Claim[SlowRound]]) -> tuple[str, str]:
    slowest = [claim.facts.runners[-1] for claim in claims]
    call_ns = median_low(runner.call_ns for runner in slowest)
    usual_ns = median_low(runner.usual_ns for runner in slowest)
    message = (
        f"{name_lanes(lanes_of(claims))} sampled {call_ns / usual_ns:.1f} times slower than its peers "
        f"({duration(call_ns)} against {duration(usual_ns)}) "
        f"in {len(claims):,} of {plural(claims[0].facts.rounds, 'round')}"
    )
    if slowest[0].is_habit:
        return message, "Look at that runner: its environment is slower than the others, or its CPU is busy."
    return message, "Look for slow resets or long episodes, which hold a whole round up."


RULE = Rule(_claims_of, _explain)
