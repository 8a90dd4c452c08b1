"""A host's clock is off. It costs nothing, but bends the picture."""

from collections.abc import Iterator, Sequence
from functools import partial

from rl_insight_tui.analysis.collectives.clocks import Clock, estimate_clocks
from rl_insight_tui.analysis.collectives.thresholds import MIN_SKEW_NS
from rl_insight_tui.analysis.ranks.evidence import Evidence
from rl_insight_tui.findings.model import Claim
from rl_insight_tui.store.lane_names import name_lanes

KIND = "clock_skew"


def claims_of(evidence: Evidence, earlier: Sequence[Claim]) -> Iterator[Claim]:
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
        end_ns = start_ns + 3 * abs(clocks[0].offset_ns)
        yield Claim(
            KIND,
            lanes[0],
            lanes=lanes,
            start_ns=start_ns,
            end_ns=end_ns,
            explain=partial(_explain, clocks[0]),
        )


def _explain(clock: Clock, claims: Sequence[Claim]) -> tuple[str, str]:
    who = name_lanes(claims[0].lanes)
    message = f"the clock of {f'{clock.host} ({who})' if clock.host else who} is {clock.describe()}"
    if clock.corrected:
        return f"{message}, and was corrected", "--no-align shows the clocks as they were recorded."
    return message, "--no-align left it in the picture. The other findings allow for it."
