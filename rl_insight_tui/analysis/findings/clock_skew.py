"""A host's clock is off. It costs nothing, but bends the picture."""

from collections.abc import Iterator, Sequence
from functools import partial

from rl_insight_tui.analysis.clocks import MIN_SKEW_NS, Clock
from rl_insight_tui.analysis.findings.model import Occurrence
from rl_insight_tui.analysis.findings.scene import Scene
from rl_insight_tui.analysis.lane_names import name_lanes

KIND = "clock_skew"


def detect(scene: Scene) -> Iterator[Occurrence]:
    groups: list[list[Clock]] = []
    for clock in scene.clocks:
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
        lanes = [scene.lane(label) for clock in clocks for label in clock.lanes]
        # The evidence is the start of the run, where these lanes begin apart from the rest.
        start_ns = scene.run.start_ns
        end_ns = start_ns + 3 * abs(clocks[0].offset_ns)
        yield Occurrence(
            KIND, lanes[0], lanes, None, None, start_ns, end_ns, 0, 0, partial(_explain, clocks[0])
        )


def _explain(clock: Clock, occurrences: Sequence[Occurrence]) -> tuple[str, str]:
    who = name_lanes(occurrences[0].lanes)
    message = f"the clock of {f'{clock.host} ({who})' if clock.host else who} is {clock.describe()}"
    return message, "--align corrects the picture. The other findings already allow for it."
