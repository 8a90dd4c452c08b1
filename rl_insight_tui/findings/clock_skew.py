"""A host's clock is off. It costs nothing, but bends the picture."""

from collections.abc import Iterator, Sequence

from rl_insight_tui.analysis.collectives.clocks import Clock, estimate_clocks
from rl_insight_tui.analysis.collectives.thresholds import MIN_SKEW_NS
from rl_insight_tui.findings.claim import Claim, Ledger, Repair, Rule
from rl_insight_tui.findings.evidence import Evidence
from rl_insight_tui.store.lane_names import name_lanes

KIND = "clock_skew"
_MEANING = "A host's clock is off, and has been corrected. --no-align shows the clocks as recorded."


def _claims_of(evidence: Evidence, earlier: Ledger) -> Iterator[Claim[Clock]]:
    groups: list[list[Clock]] = []
    for clock in estimate_clocks(evidence.run):
        if not clock.is_off:
            continue
        # Where the trace names no hosts, neighbouring ranks that agree are taken for one.
        previous = groups[-1][0] if groups else None
        if (
            previous
            and not (previous.host or clock.host)
            and abs(previous.offset_ns - clock.offset_ns) < MIN_SKEW_NS
        ):
            groups[-1].append(clock)
        else:
            groups.append([clock])
    for clocks in groups:
        lanes = [evidence.run.lane(label) for clock in clocks for label in clock.lanes]
        # As recorded, these lanes begin the run apart from the rest.
        start_ns = evidence.run.start_ns
        end_ns = start_ns + 3 * clocks[0].greatest_ns
        yield Claim(
            KIND,
            lanes[0],
            clocks[0],
            lanes=lanes,
            start_ns=start_ns,
            end_ns=end_ns,
            repair=Repair.REMOVE_DELAY,
        )


def _explain(evidence: Evidence, claims: Sequence[Claim[Clock]]) -> tuple[str, str]:
    clock, who = claims[0].facts, name_lanes(claims[0].lanes)
    message = f"the clock of {f'{clock.host} ({who})' if clock.host else who} is {clock.describe()}"
    if clock.corrected:
        return f"{message}, and was corrected", "--no-align shows the clocks as they were recorded."
    if clock.range_ns:
        return message, "--no-align left it in the picture, and in the lengths of steps. Leave that flag out."
    return message, "--no-align left it in the picture. The other findings allow for it."


RULE = Rule(_claims_of, _explain, {KIND: _MEANING}, is_always_shown=True)
