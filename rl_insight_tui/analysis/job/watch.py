"""Whether a followed job still moves. Only a step or a capture is progress, and no other new line is."""

import os
from contextlib import suppress

from rl_insight_tui.analysis.job import progress, thresholds
from rl_insight_tui.analysis.series.steps import step_times
from rl_insight_tui.frameworks.settings import Meaning
from rl_insight_tui.store.job import Launch
from rl_insight_tui.store.run import Run


class Watch:
    """It is given each version of a run, and all its times are on the epoch clock."""

    def __init__(self) -> None:
        self._reached: object = None
        self._moved_s: float | None = None
        self._logged_quiet_s = 0.0
        self.limit_s = float(thresholds.START_UP_S)

    def update(self, run: Run, now_s: float) -> None:
        launch = run.job.launches[-1] if run.job.launches else None
        if not (launch or run.captures or run.attachments):
            return
        reached = len(run.job.launches), launch and progress.last_step(launch), len(run.captures)
        if reached != self._reached:
            # A file's time is its server's, so it is used only for what was there before the watch began.
            self._moved_s = min(_moved_at_s(run), now_s) if self._moved_s is None else now_s
            self._reached = reached
        quiet = launch and progress.silence(launch)
        self._logged_quiet_s = quiet.time_s if quiet else 0
        if launch and len(launch.steps):
            self.limit_s = progress.stall_s(launch)
            if _has_first_pause_due(launch):
                self.limit_s += thresholds.START_UP_S
        elif run.lanes and (usual_ns := step_times(run).usual_ns):
            self.limit_s = max(thresholds.STALL_STEPS * usual_ns / 1e9, thresholds.STALL_LEAST_S)

    def quiet_s(self, now_s: float) -> float | None:
        """The time since the last progress. It is None until anything has arrived."""
        return None if self._moved_s is None else max(now_s - self._moved_s, self._logged_quiet_s)

    def is_stalled(self, now_s: float) -> bool:
        return (self.quiet_s(now_s) or 0) > self.limit_s


def _has_first_pause_due(launch: Launch) -> bool:
    """Whether the settings put a launch's first validation or checkpoint next, of unknown length."""
    first, last = int(launch.steps[0]), int(launch.steps[-1])
    intervals = map(launch.settings.count, (Meaning.VALIDATION_INTERVAL, Meaning.CHECKPOINT_INTERVAL))
    return any(each and (last + 1) % each == 0 and last + 1 - each < max(first, 1) for each in intervals)


def _moved_at_s(run: Run) -> float:
    times_s = [progress.moved_at_s(launch) for launch in run.job.launches[-1:] if launch.trails]
    paths = {each.source.path for each in run.captures}
    for path in paths if times_s else paths | {each.source.path for each in run.attachments}:
        with suppress(OSError):
            times_s.append(os.stat(path).st_mtime)
    return max(filter(None, times_s), default=float("inf"))


def ago(time_s: float) -> str:
    """A length of time, as coarse as suits a line that is drawn again every second."""
    if time_s < 120:
        return f"{time_s:.0f} s"
    return f"{time_s // 60:.0f} min" if time_s < 7200 else f"{time_s // 3600:.0f} h"
