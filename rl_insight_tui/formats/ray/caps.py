"""What Ray left out of a timeline. It never says so itself, but its limits leave signs."""

from collections.abc import Iterator

from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.model import EVERYTHING
from rl_insight_tui.formats.ray.processes import EXECUTE, UNPACK, WAITS, Process, Span, between_waits

EVENTS_PER_TASK = 1000  # the default of task_events_max_num_profile_events_per_task
DOWNLOAD_TASKS = 10_000
_UNSTARTED_TASKS = 50  # they count towards the download's limit, and have no events
KEPT_TASKS = 100_000  # the default of task_events_max_num_task_in_gcs
_EVENTLESS_SHARE = 0.01  # of those: unstarted tasks, and those whose events were dropped on the way
_REPORT_NS = 10**9  # workers report this often, so the order of eviction is no more exact
_MIN_EVENTS_PER_TASK = 100  # nobody sets that limit lower


class Caps:
    def __init__(self, processes: list[Process], is_download: bool, problems: ProblemLog) -> None:
        self._problems = problems
        categories = {span.category for process in processes for span in process.spans}
        self._records_unpacking = UNPACK in categories
        # Calls and their submissions are recorded in any case.
        self._has_waits = not categories.isdisjoint((*WAITS, "ray.put"))
        if not self._has_waits:
            message = (
                "it has no ray.get or ray.wait, so work cannot be told from waiting, and states are unknown; "
                "record with RAY_PROFILING=1"
            )
            problems.add("no_waits", message, Severity.WARNING)
        calls = sum(len(process.calls) for process in processes)
        self.lacks_calls = is_download and DOWNLOAD_TASKS - _UNSTARTED_TASKS <= calls <= DOWNLOAD_TASKS
        if self.lacks_calls:
            message = (
                f"the dashboard's download stops at {DOWNLOAD_TASKS:,} tasks, so calls are missing, and the "
                "time between calls is unknown; ray.timeline() keeps more"
            )
            problems.add("capped_tasks", message, Severity.LOSS)
        self._complete_from_ns: int | None = None
        if not is_download and (1 - _EVENTLESS_SHARE) * KEPT_TASKS <= calls <= KEPT_TASKS:
            # The tasks that ended first are the first to go.
            ends_ns = (call.span.end_ns for process in processes for call in process.calls)
            self._complete_from_ns = min(ends_ns) + _REPORT_NS
            message = (
                f"Ray keeps only the last {KEPT_TASKS:,} tasks, so the run's earlier calls are missing; "
                "raise RAY_task_events_max_num_task_in_gcs"
            )
            problems.add("capped_tasks", message, Severity.LOSS)

    def unknown(self, process: Process) -> list[tuple[int, int]]:
        if not self._has_waits:
            return [EVERYTHING]
        stretches = list(self._lost_openings(process))
        message = (
            f"Ray keeps only the last events of a task, {EVENTS_PER_TASK:,} by default, so the earlier part "
            "of long calls is unknown; raise RAY_task_events_max_num_profile_events_per_task"
        )
        self._problems.add("capped_events", message, Severity.LOSS, len(stretches))
        until_ns = process.end_ns if self.lacks_calls else self._complete_from_ns
        if until_ns is not None and process.calls:
            gaps = between_waits(process.start_ns, process.end_ns, [call.span for call in process.calls])
            stretches += [(start, min(end, until_ns)) for start, end in gaps if start < until_ns]
        return stretches

    def _lost_openings(self, process: Process) -> Iterator[tuple[int, int]]:
        for call in process.calls:
            events = len(call.parts) + 1
            # A call's first event unpacks its arguments, so it is the first to go, whatever the limit.
            is_full = events >= _MIN_EVENTS_PER_TASK if self._records_unpacking else events == EVENTS_PER_TASK
            if is_full and all(part.category != UNPACK for part in call.parts):
                yield call.span.start_ns, _first_ns(call.parts)
        if len(process.loose) == EVENTS_PER_TASK:  # of a driver, or of a call that had not returned
            first_ns = _first_ns(process.loose)
            earlier_ns = (call.span.end_ns for call in process.calls if call.span.end_ns <= first_ns)
            yield max(earlier_ns, default=first_ns), first_ns


def _first_ns(spans: list[Span]) -> int:
    return next((span for span in spans if span.category != EXECUTE), spans[0]).start_ns
