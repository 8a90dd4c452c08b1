"""The events of the opened lanes. No others are in memory, and these are bounded."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rl_insight_tui.analysis.events.tracks import (
    MAX_LANE_EVENTS,
    Tracks,
    lane_events,
    read_tracks,
    window_around,
)
from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.app.jobs import Job, Jobs
from rl_insight_tui.render.timeline.markers import marker_rows, memory_rows, request_rows
from rl_insight_tui.render.timeline.rows import NoteRow, Row, TrackRow
from rl_insight_tui.store.run import Run

MAX_OPEN_EVENTS = 3 * MAX_LANE_EVENTS
_FEW_EVENTS = 500_000


def is_small(run: Run) -> bool:
    """Whether reading all its events is quick enough to do unasked."""
    return sum(map(lane_events, run.drawn_lanes)) <= _FEW_EVENTS


def within_budget(run: Run, labels: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the most recently opened lanes whose events fit in memory."""
    events = 0
    for count, label in enumerate(reversed(labels)):
        if label in run.lane_numbers:
            events += min(MAX_LANE_EVENTS, lane_events(run.drawn_lanes[run.lane_numbers[label]]))
        if events > MAX_OPEN_EVENTS:
            return labels[len(labels) - count :]
    return labels


def track_key(track: str, depth: int) -> str:
    return f"{track}:{depth}"


class _Read(NamedTuple):
    tracks: Tracks
    rows: list[Row]


class OpenedLanes:
    def __init__(self, jobs: Jobs, on_read: Callable[[], None]) -> None:
        self._jobs, self._on_read = jobs, on_read
        self._run: Run | None = None
        self._by_lane: dict[int, Job[_Read]] = {}
        self._one_at_a_time = threading.Lock()  # reading takes a few times the memory of its result

    def keep(self, run: Run, labels: Iterable[str], time_ns: int) -> None:
        """Reads these lanes around an instant, and forgets the rest."""
        numbers = [run.lane_numbers[label] for label in labels if label in run.lane_numbers]
        for number in list(self._by_lane):
            if run is not self._run or number not in numbers:
                self._by_lane.pop(number).cancel()
        self._run = run
        for number in numbers:
            self._read(run, number, window_around(run, run.drawn_lanes[number], time_ns))

    def _read(self, run: Run, number: int, window_ns: tuple[int, int] | None) -> None:
        def work(report: OnProgress) -> _Read:
            with self._one_at_a_time:
                report(0)
                tracks = read_tracks(run, run.drawn_lanes[number], window_ns)
                rows = [*request_rows(run, number), *memory_rows(run, number)]
            rows += [
                TrackRow((number,), track_key(each.track, each.depth), tracks, each) for each in tracks.levels
            ]
            rows += marker_rows(run, number, window_ns)
            return _Read(
                tracks, rows or [NoteRow((number,), "note", "It has no events with a duration here.")]
            )

        self._by_lane.setdefault(number, Job(self._jobs, self._on_read)).get((number, window_ns), work)

    def tracks(self, number: int) -> Tracks | None:
        job = self._by_lane.get(number)
        return job.latest.tracks if job and job.latest and not job.pending else None

    def rows(self, number: int) -> list[Row]:
        job = self._by_lane[number]
        return (
            job.latest.rows
            if job.latest
            else [NoteRow((number,), "note", job.error or "Reading its events…")]
        )
