"""Stores a capture's events, and beside them the little that the overview needs.

Batches go to disk as they arrive. Once the reader has said what its labels mean, they are read
back a few at a time, so memory follows the device's work and not the size of the file.
"""

import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rl_insight_tui.base.intervals import Intervals, Ints, concat, ints
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.model import (
    DEVICE_WORK,
    ON_DEVICE,
    Attachment,
    Batch,
    Collective,
    Kind,
    Label,
    Numbering,
    Recording,
)
from rl_insight_tui.loader.cache.shard import (
    BlocksByKind,
    CollectiveColumns,
    Collectives,
    Digest,
    EventColumns,
    EventGroup,
    IntervalColumns,
    ShardWriter,
)
from rl_insight_tui.loader.workers.launches import Events, LaunchTimes, settled_ranges

MODULE_PREFIX = "nn.Module: "
HAS_MODULES = "modules"  # an attachment whose presence is all that it says
_HOUR_NS = 3600 * 10**9
MAX_REACH_NS = 7 * 24 * _HOUR_NS  # from a capture's median event
_PROFILER_SLACK_NS = 60 * 10**9
_ROWS_AT_ONCE = 200_000
_SIGNS_OF_STATES = (*ON_DEVICE, Kind.OPERATOR, Kind.HOST_COMM, Kind.LAUNCH, Kind.PYTHON, Kind.PROFILER)


def valid_rows(start_ns: Ints, end_ns: Ints, valid_ns: tuple[int, int]) -> NDArray[np.bool_]:
    return (start_ns >= valid_ns[0]) & (end_ns >= start_ns) & (end_ns <= valid_ns[1])


def is_module(label: Label) -> bool:
    return label.kind is Kind.PYTHON and label.name.startswith(MODULE_PREFIX)


class CaptureWriter:
    def __init__(self, shard: ShardWriter, problems: ProblemLog) -> None:
        self._shard, self._problems = shard, problems
        self._groups: list[EventGroup] = []
        self._rows = self._opening = 0
        self.attachments: BlocksByKind = {}
        self._samples: list[Ints] = []
        self._held: list[Ints] = []  # the columns of a small capture, which need not be read back
        self._details: Numbering[Collective] = Numbering()
        self._details[Collective()]  # number 0: the trace says nothing
        self._described: list[Ints] = []  # pairs of an event and the number of its details

    def add(self, batch: Batch) -> None:
        columns = EventColumns(batch.start_ns, batch.duration_ns, batch.label, batch.link, batch.record)
        bounds_ns = int(batch.start_ns.min()), int((batch.start_ns + batch.duration_ns).max())
        rows = len(batch.start_ns)
        self._groups.append(
            EventGroup(self._shard.columns(columns), self._shard.bytes(batch.records), rows, *bounds_ns)
        )
        if not self._rows:
            self._opening = zlib.crc32(np.array([batch.start_ns[:4], batch.duration_ns[:4]]).data)
        self._samples.append(batch.start_ns[:: max(1, rows // 64)].copy())
        if batch.collectives:
            numbers = [self._details[details] for details in batch.collectives.values()]
            self._described.append(ints([[self._rows + row for row in batch.collectives], numbers]))
        self._rows += rows
        if self._rows > _ROWS_AT_ONCE:
            self._held.clear()
        else:
            self._held.append(np.array(columns))

    def attach(self, attachment: Attachment) -> None:
        self.attachments.setdefault(attachment.kind, []).append(self._shard.value(attachment.value))

    def finish(self, recording: Recording) -> Digest | None:
        """None if the capture has no event with a usable time."""
        kinds = ints([label.kind for label in recording.labels])
        present = set(kinds.tolist())
        host_only = present.isdisjoint(ON_DEVICE)
        if host_only:
            work_kinds: tuple[Kind | None, ...] = (Kind.OPERATOR, Kind.HOST_COMM, None)
        elif Kind.VENDOR_COMPUTE in present or Kind.VENDOR_COMM in present:
            work_kinds = (Kind.VENDOR_COMPUTE, Kind.VENDOR_COMM, None)
        else:
            work_kinds = DEVICE_WORK
        valid_ns = self._valid_times(recording, kinds)
        work: list[list[Intervals]] = [[] for _ in work_kinds]
        ranges, comms, on_device, launches, bounds_ns = [], [], [], [], []
        count = invalid = fingerprint = 0
        for events in self._stored_events():
            fingerprint = zlib.crc32(events.start_ns.data, fingerprint)
            kind = kinds[events.label]
            valid = valid_rows(events.start_ns, events.end_ns, valid_ns)
            if not valid.all():
                invalid += int((~valid & (kind != Kind.COUNTER)).sum())
                events, kind = events.where(valid), kind[valid]
            count += len(kind)
            if (in_bounds := kind != Kind.COUNTER).any():
                bounds_ns += [int(events.start_ns[in_bounds].min()), int(events.end_ns[in_bounds].max())]
            for parts, work_kind in zip(work, work_kinds, strict=True):
                parts.append(
                    Intervals.of(events.start_ns[kind == work_kind], events.end_ns[kind == work_kind])
                )
            ranges.append(events.where((kind == Kind.ANNOTATION) | (kind == Kind.STEP)))
            comms.append(events.where(kind == (Kind.HOST_COMM if host_only else Kind.COMM)))
            is_work = (kind <= max(DEVICE_WORK)) & (events.link >= 0)
            on_device.append(np.array([events.link[is_work], events.end_ns[is_work]]))
            is_launch = (kind > max(ON_DEVICE)) & (events.link >= 0)
            launches.append(np.array([events.link[is_launch], events.start_ns[is_launch]]))
        message = "events with a zero, negative or absurd time or duration were left out"
        self._problems.add("bad_time", message, Severity.LOSS, invalid)
        if not bounds_ns:
            return None

        if Kind.PYTHON in present and any(map(is_module, recording.labels)):
            self.attach(Attachment(HAS_MODULES, True))
        launch_times = LaunchTimes(launches)
        found_ranges = settled_ranges(Events.join(ranges), recording, launch_times, on_device)
        found_ranges.recorded = sorted(recording.recorded, key=lambda recorded: recorded.start_ns)
        found_ranges.nested = recording.nested
        merged = [Intervals.union(parts) for parts in work]
        compute, comm, copy = (
            self._shard.columns(IntervalColumns(part.starts, part.ends)) for part in merged
        )
        return Digest(
            format=recording.format,
            identity=recording.identity,
            base_ns=recording.base_ns,
            partial=recording.partial,
            start_ns=min(bounds_ns),
            end_ns=max(bounds_ns),
            valid_ns=valid_ns,
            events=count,
            fingerprint=fingerprint,
            opening=self._opening,
            host_only=host_only,
            has_states=not present.isdisjoint(_SIGNS_OF_STATES),
            work=(compute, comm, copy),
            compute_ns=merged[0].total_ns,
            ranges=self._shard.value(found_ranges),
            collectives=self._collectives(Events.join(comms), launch_times),
            labels=self._shard.value(recording.labels),
            groups=self._shard.value(self._groups),
            reconstructed=recording.reconstructed,
            attachments=self.attachments,
        )

    def _stored_events(self) -> Iterator[Events]:
        reader = self._shard.reader()
        first_row, pending, pending_rows = 0, [], 0
        for index, group in enumerate(self._groups):
            pending.append(self._held[index] if self._held else reader.columns(group.columns, EventColumns))
            pending_rows += group.rows
            if pending_rows >= _ROWS_AT_ONCE or group is self._groups[-1]:
                start_ns, duration_ns, label, link, _ = np.concatenate(pending, axis=1)
                yield Events(
                    start_ns, start_ns + duration_ns, label, link, first_row + np.arange(pending_rows)
                )
                first_row, pending, pending_rows = first_row + pending_rows, [], 0

    def _valid_times(self, recording: Recording, kinds: Ints) -> tuple[int, int]:
        sample_ns = np.sort(concat(self._samples))
        sample_ns = sample_ns[sample_ns > 0]
        middle_ns = int(sample_ns[(len(sample_ns) - 1) // 2]) if len(sample_ns) else 0
        # Kineto writes 0 for a time that it could not place. Only a trace that starts near 0 means it.
        earliest_ns = 1 if middle_ns > _HOUR_NS else 0
        low_ns, high_ns = max(earliest_ns, middle_ns - MAX_REACH_NS), middle_ns + MAX_REACH_NS
        if Kind.PROFILER in kinds:
            own = Events.join(
                [part.where(kinds[part.label] == Kind.PROFILER) for part in self._stored_events()]
            )
            own = own.where(valid_rows(own.start_ns, own.end_ns, (low_ns, high_ns)))
            if len(own.start_ns) and own.start_ns.min() <= middle_ns <= own.end_ns.max():
                first_ns, last_ns = int(own.start_ns.min()), int(own.end_ns.max())
                slack_ns = max(last_ns - first_ns, _PROFILER_SLACK_NS)
                return max(low_ns, first_ns - slack_ns), min(high_ns, last_ns + slack_ns)
        if len(sample_ns) and not set(kinds.tolist()).isdisjoint(_SIGNS_OF_STATES):
            # A profile is dense, unlike a log, so its middle half gives its scale.
            quarter = len(sample_ns) // 4
            reach_ns = max(_HOUR_NS, 100 * int(sample_ns[-1 - quarter] - sample_ns[quarter]))
            return max(low_ns, middle_ns - reach_ns), min(high_ns, middle_ns + reach_ns)
        return low_ns, high_ns

    def _collectives(self, events: Events, launch_times: "LaunchTimes") -> Collectives:
        events = events.where(events.start_ns.argsort(kind="stable"))
        described, numbers = np.concatenate([*self._described, ints([[self._rows], [0]])], axis=1)
        index = described.searchsorted(events.event)
        detail = np.where(described[index] == events.event, numbers[index], 0)
        columns = CollectiveColumns(
            events.start_ns,
            events.end_ns,
            launch_times.of(events.link),
            events.label,
            events.event,
            detail,
        )
        return Collectives(self._shard.columns(columns), self._shard.value(list(self._details)))
