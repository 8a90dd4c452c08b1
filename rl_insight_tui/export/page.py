"""One self-contained HTML page: a zoomable timeline, with the report around it."""

import base64
import hashlib
from collections.abc import Sequence
from string import Template
from typing import Any, BinaryIO

import msgspec
import numpy as np

from rl_insight_tui.analysis.summary import step_bounds
from rl_insight_tui.base.intervals import Ints, concat, ints
from rl_insight_tui.base.problems import Severity
from rl_insight_tui.export import markup, picture, report
from rl_insight_tui.export.paths import shared_problem
from rl_insight_tui.findings.model import Finding
from rl_insight_tui.render.names import undecorated
from rl_insight_tui.render.timeline.axis import Axis
from rl_insight_tui.render.timeline.navigation import worth_a_look
from rl_insight_tui.store.run import Lane, Run

_MAX_CUTS, _MIN_CUTS_PER_LANE = 600_000, 400  # a cut takes about 15 bytes of the page
_PROBLEMS_SHOWN = 20


def write_page(whole: Run, run: Run, findings: Sequence[Finding], file: BinaryIO) -> None:
    """`run` is what a window leaves of `whole`."""
    axis, inks = Axis.folding(run), picture.phase_inks(run)
    lanes = [
        _lane(lane, max(_MIN_CUTS_PER_LANE, _MAX_CUTS // len(run.drawn_lanes))) for lane in run.drawn_lanes
    ]
    problems = [shared_problem(run, p).line() for p in run.problems if p.severity is not Severity.NOTE]
    notes = problems[:_PROBLEMS_SHOWN]
    if len(problems) > len(notes):
        notes.append(f"and {len(problems) - len(notes):,} more problems")
    if not all(lane["exact"] for lane in lanes):
        notes.append(
            "To keep this page small, short bursts of work are averaged. Each span's totals are exact."
        )
    if run.is_log_only:
        notes.append("Lanes from timers are laid out from durations alone, so they are on no real clock.")
    data = {
        "name": run.name,
        "headline": picture.headline(run),
        "bounds": (run.start_ns, run.end_ns),
        "opening": worth_a_look(run),
        "axis": {
            "times": axis.times_ns.tolist(),
            "places": axis.places.tolist(),
            "ratios": axis.ratios.tolist(),
        },
        "phases": [
            {"name": undecorated(name), "ink": ink}
            for name, ink in zip([*run.phases, "no phase"], inks, strict=True)
        ],
        "shades": (picture.IDLE_SHADE, picture.COMM_SHADE, picture.COMPUTE_SHADE),
        "steps": step_bounds(run.step_spans).sort("start_ns").select("start_ns", "step").rows(),
        "lanes": lanes,
        "findings": [
            {
                "title": picture.finding_title(finding),
                "message": finding.message,
                "hint": finding.hint,
                "lanes": finding.lanes,
                "bounds": (finding.start_ns, finding.start_ns + finding.duration_ns),
            }
            for finding in findings
        ],
        "notes": notes,
    }
    script = markup.resource("page.js")
    page = Template(markup.resource("page.html")).substitute(
        style=markup.resource("page.css"),
        opening=report.opening(whole),
        details=report.details(whole, run),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With no "<" in it, no name can close the element that holds it.
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
    )
    file.write(page.encode())


def _lane(lane: Lane, max_cuts: int) -> dict[str, Any]:
    """The lane as stretches that follow each other, each with its time in every state."""
    timeline, spans = lane.timeline, lane.spans
    work = (timeline.compute, timeline.comm, timeline.copy)
    changes_ns = np.unique(concat(bounds for part in work for bounds in (part.starts, part.ends)))
    exact = len(changes_ns) <= max_cuts
    cuts_ns = np.unique(
        concat([spans.starts, spans.ends, changes_ns if exact else _thinned(changes_ns, max_cuts)])
    )
    compute, comm, copy, _ = np.diff(timeline.states_before(cuts_ns)).tolist()
    return {
        "label": lane.label,
        "host": lane.host,
        "hasStates": lane.has_states,
        "exact": exact,
        "spans": np.stack([spans.starts, spans.ends, spans.phase, spans.step], axis=1).tolist(),
        "cuts": np.diff(cuts_ns, prepend=0).tolist(),
        "work": (compute, comm, copy),
    }


def _thinned(changes_ns: Ints, count: int) -> Ints:
    """The bounds of the longest stretches, such as the gaps that matter, and an even share of the rest."""
    longest = np.argpartition(np.diff(changes_ns), -count // 4)[-count // 4 :]
    even = ints(np.linspace(0, len(changes_ns) - 1, count // 2))
    return changes_ns[concat([longest, longest + 1, even])]
