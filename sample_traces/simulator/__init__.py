"""Simulate a profiled verl run, with planted faults and known totals.

    truth = simulate(Scenario(ranks=8, faults=(Straggler(rank=3),)), folder)

This package is the reference for the product's tests, so it never imports the product.
"""

from pathlib import Path

from .ascend import write_ascend
from .async_timeline import AsyncTimeline
from .faults import (
    Bubble,
    ClockSkew,
    ExposedComm,
    Fault,
    Imbalance,
    LaunchBound,
    LongTail,
    SlowStep,
    Stall,
    StarvedPool,
    Straggler,
)
from .kineto import write_kineto
from .layout import capture_path
from .scenario import Detail, Scenario
from .timeline import Timeline
from .truth import CaptureTruth, LaneTruth, PhaseSpan, PlantedFault, Truth, build_truth

__all__ = [
    "Bubble",
    "CaptureTruth",
    "ClockSkew",
    "Detail",
    "ExposedComm",
    "Fault",
    "Imbalance",
    "LaneTruth",
    "LaunchBound",
    "LongTail",
    "PhaseSpan",
    "PlantedFault",
    "Scenario",
    "SlowStep",
    "Stall",
    "StarvedPool",
    "Straggler",
    "Truth",
    "simulate",
]


def simulate(scenario: Scenario, folder: Path | str) -> Truth:
    """Write the run's profiles into `folder`, which plays verl's `save_path`."""
    timeline = (AsyncTimeline if scenario.trainer in ("separate_async", "fully_async") else Timeline)(
        scenario
    )
    captures = timeline.play()
    write = write_ascend if scenario.platform == "ascend" else write_kineto
    for capture in captures:
        path = Path(folder, capture_path(scenario, capture))
        path.parent.mkdir(parents=True, exist_ok=True)
        write(scenario, capture, path)
    return build_truth(scenario, captures, timeline.ledger.planted())
