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
    Block,
    BlocksByKind,
    CaptureSummary,
    CollectiveColumns,
    Collectives,
    EventColumns,
    EventGroup,
    IntervalColumns,
    ShardWriter,
)
from rl_insight_tui.loader.workers import thresholds
from rl_insight_tui.loader.workers.aggregator import Aggregator
from rl_insight_tui.loader.workers.idle_causes import idle_causes
from rl_insight_tui.loader.workers.launches import Events, LaunchTimes, settled_ranges
from rl_insight_tui.loader.workers.losses import what_is_known

MODULE_PREFIX = "nn.Module: "
HAS_MODULES = "modules"  # an attachment whose presence is all that it says
_ROWS_AT_ONCE = 200_000
_GROUP_ROWS = 4000  # a smaller group costs more to handle than to unpack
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
        self._waiting: list[Ints] = []  # the columns of the batches that are in no group yet
        self._records: list[tuple[Block, int]] = []  # and their records
        self.attachments: BlocksByKind = {}
        self._samples: list[Ints] = []
        self._labels: list[Ints] = []  # those that each group has
        self._held: list[Ints] = []  # the columns of a small capture, which need not be read back
        self._details: Numbering[Collective] = Numbering()
        self._details[Collective()]  # number 0: the trace says nothing
        self._answered: list[Ints] = []
        self._described: list[Ints] = []  # pairs of an event and the number of its details

    def add(self, batch: Batch) -> None:
        own = EventColumns(batch.start_ns, batch.duration_ns, batch.label, batch.link, batch.record)
        rows = len(batch.start_ns)
        records = self._shard.packed(batch.packed) if batch.packed else self._shard.bytes(batch.records)
        self._waiting.append(np.array(own, "<i8"))
        self._records.append((records, rows))
        if not self._rows:
            self._opening = zlib.crc32(np.array([batch.start_ns[:4], batch.duration_ns[:4]]).data)
        if batch.collectives:
            numbers = [self._details[details] for details in batch.collectives.values()]
            self._described.append(ints([[self._rows + row for row in batch.collectives], numbers]))
        self._rows += rows
        if batch.answered:
            self._answered.append(ints(batch.answered))
        if sum(rows for _, rows in self._records) >= _GROUP_ROWS:
            self._store_group()

    def _store_group(self) -> None:
        columns = np.concatenate(self._waiting, axis=1)
        start_ns, duration_ns, label, *_ = columns
        bounds_ns = int(start_ns.min()), int((start_ns + duration_ns).max())
        self._groups.append(
            EventGroup(self._shard.bytes(columns.data), self._records, len(label), *bounds_ns)
        )
        self._waiting, self._records = [], []
        ordered = np.sort(label)
        self._labels.append(ordered[np.append(True, ordered[1:] != ordered[:-1])])
        self._samples.append(start_ns[:: max(1, len(label) // 256)].copy())
        if self._rows > _ROWS_AT_ONCE:
            self._held.clear()
        else:
            self._held.append(columns)

    def attach(self, attachment: Attachment) -> None:
        self.attachments.setdefault(attachment.kind, []).append(self._shard.value(attachment.value))

    def finish(self, recording: Recording) -> CaptureSummary | None:
        """Finishes the capture and returns its summary, or None if it has no event with a usable time."""
        if self._waiting:
            self._store_group()
        kinds = ints([label.kind for label in recording.labels])
        valid_ns = self._valid_times(recording, kinds)
        aggregator = Aggregator(recording.labels, kinds)
        aggregator.device_links += self._answered
        count = invalid = fingerprint = 0
        for events in self._stored_events():
            fingerprint = zlib.crc32(events.start_ns.data, fingerprint)
            valid = valid_rows(events.start_ns, events.end_ns, valid_ns)
            if not valid.all():
                invalid += int((~valid & (kinds[events.label] != Kind.COUNTER)).sum())
                events = events.where(valid)
            count += len(events.label)
            aggregator.add(events)
        message = "events with a zero, negative or absurd time or duration were left out"
        self._problems.add("bad_time", message, Severity.LOSS, invalid)
        if not aggregator.bounds_ns:
            return None

        if Kind.PYTHON in aggregator.kinds and any(map(is_module, recording.labels)):
            self.attach(Attachment(HAS_MODULES, True))
        launch_times = LaunchTimes(aggregator.launches)
        known = what_is_known(recording, aggregator, launch_times, self._problems)
        found_ranges = settled_ranges(Events.join(aggregator.ranges), recording, known.device)
        found_ranges.recorded = sorted(recording.recorded, key=lambda recorded: recorded.start_ns)
        found_ranges.nested = recording.nested
        compute, comm, copy = map(self._intervals, known.states)
        comms = Events.join(aggregator.collectives).without(known.left_out)
        return CaptureSummary(
            format=recording.format,
            identity=recording.identity,
            base_ns=recording.base_ns,
            partial=recording.partial,
            start_ns=known.start_ns,
            end_ns=known.end_ns,
            valid_ns=valid_ns,
            events=count - len(known.left_out),
            fingerprint=fingerprint,
            opening=self._opening,
            host_only=aggregator.host_only,
            has_states=not aggregator.kinds.isdisjoint(_SIGNS_OF_STATES) and not known.is_nothing,
            work=(compute, comm, copy),
            compute_ns=known.states[0].total_ns,
            ranges=self._shard.value(found_ranges),
            collectives=self._collectives(comms, launch_times),
            labels=self._shard.value(recording.labels),
            groups=self._shard.value(self._groups),
            reconstructed=recording.reconstructed,
            causes=self._shard.columns(idle_causes(recording, aggregator, known)),
            unknown=self._intervals(known.unknown) if len(known.unknown) else None,
            holes=len(known.unknown),
            states_lost=known.is_nothing,
            left_out=known.left_out.tolist(),
            attachments=self.attachments,
        )

    def _intervals(self, time: Intervals) -> Block:
        return self._shard.columns(IntervalColumns(time.starts, time.ends))

    def _columns(self, group: int) -> Ints | EventColumns:
        if self._held:
            return self._held[group]
        return self._shard.reader().columns(self._groups[group].columns, EventColumns)

    def _stored_events(self) -> Iterator[Events]:
        first_row, pending, pending_rows = 0, [], 0
        for index, group in enumerate(self._groups):
            pending.append(self._columns(index))
            pending_rows += group.rows
            if pending_rows >= _ROWS_AT_ONCE or group is self._groups[-1]:
                start_ns, duration_ns, label, link, _ = np.concatenate(pending, axis=1)
                yield Events(
                    start_ns, start_ns + duration_ns, label, link, first_row + np.arange(pending_rows)
                )
                first_row, pending, pending_rows = first_row + pending_rows, [], 0

    def _times_of(self, is_wanted: NDArray[np.bool_]) -> Ints:
        """Returns the starts and ends of the events with a few rare labels."""
        parts = [ints([[], []])]
        for index, labels in enumerate(self._labels):
            if is_wanted[labels].any():
                start_ns, duration_ns, label, *_ = self._columns(index)
                parts.append(ints([start_ns, start_ns + duration_ns])[:, is_wanted[label]])
        return np.concatenate(parts, axis=1)

    def _valid_times(self, recording: Recording, kinds: Ints) -> tuple[int, int]:
        sample_ns = np.sort(concat(self._samples))
        sample_ns = sample_ns[sample_ns > 0]
        middle_ns = int(sample_ns[(len(sample_ns) - 1) // 2]) if len(sample_ns) else 0
        # Kineto writes 0 for a time that it could not place. Only a trace that starts near 0 means it.
        earliest_ns = 1 if recording.zero_is_unplaced and middle_ns > thresholds.NEAR_ZERO_NS else 0
        low_ns, high_ns = (
            max(earliest_ns, middle_ns - thresholds.MAX_REACH_NS),
            middle_ns + thresholds.MAX_REACH_NS,
        )
        if Kind.PROFILER in kinds:
            own_ns = self._times_of(kinds == Kind.PROFILER)
            starts_ns, ends_ns = own_ns[:, valid_rows(own_ns[0], own_ns[1], (low_ns, high_ns))]
            if len(starts_ns) and starts_ns.min() <= middle_ns <= ends_ns.max():
                first_ns, last_ns = int(starts_ns.min()), int(ends_ns.max())
                slack_ns = max(last_ns - first_ns, thresholds.PROFILER_SLACK_NS)
                return max(low_ns, first_ns - slack_ns), min(high_ns, last_ns + slack_ns)
        if len(sample_ns) and not set(kinds.tolist()).isdisjoint(_SIGNS_OF_STATES):
            # A profile is dense, unlike a log, so its middle half gives its scale.
            quarter = len(sample_ns) // 4
            reach_ns = max(
                thresholds.MIN_REACH_NS,
                thresholds.REACH_OF_MIDDLE_HALF * int(sample_ns[-1 - quarter] - sample_ns[quarter]),
            )
            return max(low_ns, middle_ns - reach_ns), min(high_ns, middle_ns + reach_ns)
        return low_ns, high_ns

    def _collectives(self, events: Events, launch_times: LaunchTimes) -> Collectives:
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
