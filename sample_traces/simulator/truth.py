"""What a correct reader must find, worked out from the model and never from the files.

Times are epoch nanoseconds as the files show them, so they include each host's clock offset. Totals are
those of the files too: they count as idle the time in which an engine that was not recorded had the device.
"""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from .events import Capture
from .faults import ROLLOUT
from .intervals import Interval, covered_ns
from .layout import capture_path, paths_hold_steps
from .scenario import Scenario


@dataclass(frozen=True)
class PlantedFault:
    kind: str
    pool: str
    ranks: list[int]
    steps: list[int]
    # None between phases, and when the fault covers several.
    phase: str | None
    # From the first occurrence to the last, on the clock of the first rank.
    start_ns: int
    end_ns: int
    spans_ns: list[Interval]


@dataclass(frozen=True)
class PhaseSpan:
    step: int
    phase: str
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class CaptureTruth:
    # Relative to the profile root.
    path: str
    step: int
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class LaneTruth:
    pool: str
    rank: int
    host: str
    captured_ns: int
    compute_ns: int
    comm_ns: int
    copy_ns: int
    idle_ns: int
    overlap_ns: int
    work_span_ns: int
    phases: list[PhaseSpan]
    captures: list[CaptureTruth]


@dataclass(frozen=True)
class Truth:
    steps: list[int]
    # When False, a reader can only infer the steps, and counts them from 1.
    paths_hold_steps: bool
    faults: list[PlantedFault]
    # Trainers first, then the rollout pool, each by rank.
    lanes: list[LaneTruth]

    def lane(self, rank: int, pool: str = "train") -> LaneTruth:
        return {(lane.pool, lane.rank): lane for lane in self.lanes}[pool, rank]

    def write(self, path: Path | str) -> None:
        Path(path).write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")


def build_truth(scenario: Scenario, captures: list[Capture], faults: list[PlantedFault]) -> Truth:
    by_lane: dict[tuple[bool, int], list[Capture]] = defaultdict(list)
    for capture in sorted(captures, key=lambda capture: capture.start_ns):
        by_lane[capture.process.pool != "train", capture.process.rank].append(capture)
    return Truth(
        steps=sorted({capture.step for capture in captures}),
        paths_hold_steps=paths_hold_steps(scenario),
        faults=faults,
        lanes=[_lane(scenario, by_lane[key]) for key in sorted(by_lane)],
    )


def _lane(scenario: Scenario, captures: list[Capture]) -> LaneTruth:
    work: dict[str, list[Interval]] = defaultdict(list)
    for capture in captures:
        for launch in capture.launches:
            work[launch.kernel.state].append((launch.start_ns, launch.end_ns))
    # Ascend's own summary counts a copy as free time.
    copies = [] if scenario.platform == "ascend" else work["copy"]
    everything = work["compute"] + work["comm"] + copies

    captured_ns = covered_ns((capture.start_ns, capture.end_ns) for capture in captures)
    compute_ns = covered_ns(work["compute"])
    kernels_ns = covered_ns(work["compute"] + work["comm"])
    busy_ns = covered_ns(everything)
    process = captures[0].process
    return LaneTruth(
        pool=process.pool,
        rank=process.rank,
        host=process.host,
        captured_ns=captured_ns,
        compute_ns=compute_ns,
        comm_ns=kernels_ns - compute_ns,
        copy_ns=busy_ns - kernels_ns,
        idle_ns=captured_ns - busy_ns,
        overlap_ns=covered_ns(work["comm"]) - (kernels_ns - compute_ns),
        work_span_ns=max(end_ns for _, end_ns in everything) - min(everything)[0],
        phases=_phases(scenario, captures),
        captures=[CaptureTruth(capture_path(scenario, c), c.step, c.start_ns, c.end_ns) for c in captures],
    )


def _phases(scenario: Scenario, captures: list[Capture]) -> list[PhaseSpan]:
    spans = []
    for capture in captures:
        if capture.process.replica is not None and capture.launches:
            starts_ns = [(capture.step, capture.start_ns), *capture.later_steps]
            ends_ns = [*(start_ns for _, start_ns in capture.later_steps), capture.end_ns]
            if scenario.engine_capture == "step":
                ends_ns = [max(launch.end_ns for launch in capture.launches)]
            spans += [PhaseSpan(s, ROLLOUT, a, b) for (s, a), b in zip(starts_ns, ends_ns, strict=True)]
        previous_end_ns = 0
        for stage in sorted(capture.stages + capture.unmarked_stages, key=lambda stage: stage.start_ns):
            # A phase lasts until its device work ends, and the next cannot start before that.
            start_ns = max(stage.start_ns, previous_end_ns)
            previous_end_ns = max(stage.end_ns, stage.work_end_ns)
            spans.append(PhaseSpan(capture.step, stage.phase, start_ns, previous_end_ns))
    return sorted(spans, key=lambda span: span.start_ns)
