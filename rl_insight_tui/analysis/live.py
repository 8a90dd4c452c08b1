"""Loads in the background, and offers the run so far."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rl_insight_tui.loader.discovery.survey import SourceVersion
from rl_insight_tui.loader.follow import Follower
from rl_insight_tui.loader.load import Loaded, load_captures
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.workers.pool import keep_ready
from rl_insight_tui.loader.workers.worker import Abandoned

if TYPE_CHECKING:
    from rl_insight_tui.analysis.opening import Runs
    from rl_insight_tui.store.run import Run

_MIN_REBUILD_INTERVAL_S = 0.3
_FIRST_ROWS_S = 0.2  # The load pauses for so long, since the list would take twice as long to open beside it.
_EARLY_RUNS = 3  # In the middle of a load, two may be a log and traces that have yet to meet.
_REBUILD_TIME_SHARE = 0.1  # of the load, however large the run grows
_RELIST_TIME_SHARE = 0.03  # A screen of rows is soon full, and each listing takes far longer than the last.


@dataclass(frozen=True)
class LoadState:
    loaded: Loaded = field(default_factory=Loaded)
    run: "Run | None" = None
    finished: bool = False  # when following: caught up with what was there at the start
    runs: "Runs | None" = None  # These stand in the place of `run` once there are several to choose from.


class LiveLoad:
    """A load that goes on in a thread of its own.

    `state` is replaced whole, so any thread may read it. `on_change` is called from the loader's.
    """

    def __init__(
        self, paths: Sequence[Path], options: LoadOptions, follow: bool = False, lists: bool = False
    ) -> None:
        """Prepares the load. With `lists`, several runs are offered as they are, and none is chosen."""
        self.paths, self.options, self.follow, self._lists = paths, options, follow, lists
        self.state = LoadState()
        self.error: Exception | None = None
        self.early_ending = ""  # This says how a long console ends, while it is read.
        self._has_looked_ahead = False
        self.on_change: Callable[[], object] = lambda: None
        self.on_indexed: Callable[[Loaded], None] = lambda loaded: None  # A list's last rebuild follows.
        self.has_begun = threading.Event()  # It is set with the first state, or with an error.
        self._cancelled = threading.Event()
        self._thread = threading.Thread(target=self._load, daemon=True)
        self._next_rebuild_s = self._next_news_s = 0.0

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        self._thread.join(2)

    def wait(self, timeout_s: float | None = None) -> None:
        self._thread.join(timeout_s)

    def _checkpoint(self) -> None:
        if self._cancelled.is_set():
            raise Abandoned

    def _load(self) -> None:
        try:
            if self.follow:
                self._follow()
            else:
                loaded = load_captures(self.paths, self.options, self._publish, self._checkpoint, self._lists)
                if self.state.runs:
                    self.on_indexed(loaded)
                else:
                    keep_ready(0)
                self._publish(loaded, finished=True)
        except Abandoned:
            pass
        except Exception as error:  # raised again by whoever waits
            self.error = error
            self.state = replace(self.state, finished=True)
            self.has_begun.set()
            self.on_change()

    def _follow(self) -> None:
        def while_catching_up(loaded: Loaded) -> None:
            if not self.state.finished:
                self._publish(loaded)

        with closing(Follower(self.paths, self.options, self._checkpoint)) as follower:
            while not self._cancelled.is_set():
                if loaded := follower.poll(while_catching_up):
                    self._publish(loaded, finished=True)
                self._cancelled.wait(max(follower.pause_s, self._next_rebuild_s - time.monotonic()))

    def _look_ahead(self, found: SourceVersion) -> None:
        from rl_insight_tui.analysis.job.early import early_ending

        self.early_ending = early_ending(found) or ""
        self.on_change()

    def _publish(self, loaded: Loaded, finished: bool = False) -> None:
        if loaded.long_file and not self._has_looked_ahead:
            self._has_looked_ahead = True
            threading.Thread(target=self._look_ahead, args=[loaded.long_file], daemon=True).start()
        if loaded.indexed < loaded.first_few and not finished:
            return  # They will tell whether this is a list.
        run, runs = self.state.run, self.state.runs
        is_worth_building = loaded.captures or (self._lists and len(loaded.attachments) >= _EARLY_RUNS)
        if finished or (is_worth_building and time.monotonic() >= self._next_rebuild_s):
            from rl_insight_tui.analysis.opening import Runs, run_name

            began_s = time.monotonic()
            found = Runs(run_name(self.paths), loaded, self.options)
            is_several = len(found.found) >= (2 if finished else _EARLY_RUNS)
            if self._lists and (runs or is_several or self.options.searches):
                run, runs = None, found
            elif finished or loaded.captures:
                run = found.chosen()
                _ = run.spans  # computed here, where keys do not wait for it
            took_s = time.monotonic() - began_s
            share = _RELIST_TIME_SHARE if runs else _REBUILD_TIME_SHARE
            self._next_rebuild_s = time.monotonic() + max(_MIN_REBUILD_INTERVAL_S, took_s / share)
        # Files of a long list end many times as often as a screen is worth drawing.
        is_news = finished or not runs or runs is not self.state.runs or time.monotonic() >= self._next_news_s
        begins_list = runs and not self.state.runs and not finished
        self.state = LoadState(replace(loaded), run, finished, runs)
        self.has_begun.set()
        if is_news:
            self._next_news_s = time.monotonic() + _MIN_REBUILD_INTERVAL_S
            self.on_change()
        if begins_list:
            self._cancelled.wait(_FIRST_ROWS_S)
