"""Slow work, off the UI thread. A job has one request in flight, and a newer one replaces it."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, TypeAlias, TypeVar

from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import printable
from rl_insight_tui.loader.workers.worker import Abandoned

Result = TypeVar("Result")
Post: TypeAlias = Callable[[Callable[[], None]], object]  # runs a function on the UI thread, soon
_PROGRESS_INTERVAL_S = 0.25
_KEPT_FAULTS = 10


class Jobs:
    """What all jobs share. Their threads are daemons, so that quitting never waits for one."""

    def __init__(self, post: Post, on_change: Callable[[], None], on_error: Callable[[str], None]) -> None:
        self.post, self.on_change, self.on_error = post, on_change, on_error
        self.running: set[threading.Thread] = set()
        self.closed = False
        self.faults: list[Exception] = []  # of our own making; the command reports them on quitting

    def describe(self, error: Exception) -> str:
        """Returns what a pane shows in the place of its content when that failed."""
        if isinstance(error, InputError):
            return printable(str(error))
        self.faults = [*self.faults[: _KEPT_FAULTS - 1], error]
        return printable(f"This failed, by a fault of the program: {type(error).__name__}: {error}")[:300]

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Turns an error inside the block into a notice, so that the explorer goes on."""
        try:
            yield
        except Exception as error:
            self.on_error(self.describe(error))

    def close(self, timeout_s: float = 0.2) -> None:
        self.closed = True
        deadline_s = time.monotonic() + timeout_s
        for thread in list(self.running):
            thread.join(max(0, deadline_s - time.monotonic()))


class Job(Generic[Result]):
    def __init__(self, jobs: Jobs, on_done: Callable[[], None] = lambda: None) -> None:
        self.latest: Result | None = None  # perhaps of an earlier request
        self.error = ""
        self.progress = 0.0
        self._jobs, self._on_done = jobs, on_done
        self._wanted: Hashable = None
        self._answered: Hashable = None
        self._work: Callable[[OnProgress], Result] | None = None
        self._thread: threading.Thread | None = None

    @property
    def pending(self) -> bool:
        return self._wanted is not None and self._wanted != self._answered

    def get(self, request: Hashable, work: Callable[[OnProgress], Result]) -> Result | None:
        """Returns the result for exactly this request, or None while it is pending or if it failed."""
        if request != self._wanted:
            self._wanted, self._work, self.progress = request, work, 0.0
            self._start()
        return None if self.pending else self.latest

    def cancel(self) -> None:
        self._wanted = self._answered = self._work = self.latest = None
        self.error = ""

    def _start(self) -> None:
        if self._thread is None and self.pending:
            self._thread = threading.Thread(target=self._run, args=(self._wanted, self._work), daemon=True)
            self._jobs.running.add(self._thread)
            self._thread.start()

    def _run(self, request: Hashable, work: Callable[[OnProgress], Result]) -> None:
        shown_s = time.monotonic()

        def report(done: float) -> None:
            nonlocal shown_s
            if self._jobs.closed or request != self._wanted:
                raise Abandoned
            if time.monotonic() - shown_s > _PROGRESS_INTERVAL_S:
                self.progress, shown_s = done, time.monotonic()
                self._jobs.post(self._jobs.on_change)

        try:
            outcome = partial(self._finish, request, work(report), None)
        except (Exception, Abandoned) as error:  # dealt with on the UI thread
            outcome = partial(self._finish, request, None, error)
        if not self._jobs.closed:
            self._jobs.post(outcome)

    def _finish(self, request: Hashable, result: Result | None, error: BaseException | None) -> None:
        self._jobs.running.discard(self._thread)
        self._thread = None
        if not isinstance(error, Abandoned) and self._wanted is not None:
            self._answered, self.latest = request, result
            self.error = self._jobs.describe(error) if isinstance(error, Exception) else ""
            if not self.pending:
                with self._jobs.guard():
                    self._on_done()
                if error:
                    self._jobs.on_error(self.error)
        self._start()
        self._jobs.on_change()
