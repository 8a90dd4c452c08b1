"""The stored form of data that is not events, in export layout 1.

Each `name=` is frozen. A field may be renamed in the code, here and in its own struct, and a file
written earlier still opens. A new field needs a default, and is exported only once it is listed here.
Memory records are stored by position, and expert load as plain lists, so neither has names to keep.
"""

from typing import Any

import msgspec
import numpy as np
from msgspec import field

from rl_insight_tui.base.privacy import public_keys
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.exported.job import JOB, StoredJob
from rl_insight_tui.formats.logs.settings import listed
from rl_insight_tui.formats.ray import processes
from rl_insight_tui.frameworks import series, settings, timers
from rl_insight_tui.frameworks.rllib.settings import CONFIG, TrialConfig, used_settings


class _Timer(msgspec.Struct):
    key: str = field(name="key")
    name: str = field(name="name")
    times_ns: list[float] = field(name="times_ns")
    parent: str | None = field(name="parent", default=None)
    phase: str | None = field(name="phase", default=None)
    basis: str = field(name="basis", default="exact")
    stacked: bool = field(name="stacked", default=True)
    occasional: bool = field(name="occasional", default=False)
    call_ns: float | None = field(name="call_ns", default=None)
    waits: bool = field(name="waits", default=False)


class _Measure(msgspec.Struct):
    name: str = field(name="name")
    unit: str = field(name="unit")
    values: list[float] = field(name="values")


class _Pairing(msgspec.Struct):
    lane: str = field(name="lane")
    steps: list[int | None] = field(name="steps")


class _TimerLog(msgspec.Struct):
    framework: str = field(name="framework")
    steps: list[int] = field(name="steps")
    whole: _Timer = field(name="whole")
    timers: list[_Timer] = field(name="timers")
    measures: list[_Measure] = field(name="measures", default=[])
    notes: list[str] = field(name="notes", default=[])
    ends_s: list[float] = field(name="ends_s", default=[])
    callbacks: str | None = field(name="callbacks", default=None)
    runners: int | None = field(name="runners", default=None)
    pairing: _Pairing | None = field(name="pairing", default=None)
    global_steps: list[int | None] = field(name="global_steps", default=[])
    name: str = field(name="name", default="")


class _Column(msgspec.Struct):
    name: str = field(name="name")
    packed_rows: bytes = field(name="rows")  # little-endian int32
    packed_values: bytes = field(name="values")  # float64


class _Series(msgspec.Struct):
    packed_steps: bytes = field(name="steps")  # int64
    packed_times: bytes = field(name="times_s")  # float64
    columns: list[_Column] = field(name="columns")

    def __post_init__(self) -> None:
        count = len(np.frombuffer(self.packed_steps, "<i8"))
        fits = len(self.packed_times) == 8 * count
        names = public_keys([column.name for column in self.columns])  # an early export kept some folders
        for column, name in zip(self.columns, names, strict=True):
            column.name, rows = name, np.frombuffer(column.packed_rows, "<i4")
            fits &= len(column.packed_values) == 8 * len(rows) > 0 and 0 <= rows.min() <= rows.max() < count
        if not fits:
            raise ValueError("the columns of a series do not fit its rows")


class _ActorFacts(msgspec.Struct):
    role: str = field(name="role")
    class_name: str = field(name="class_name")
    worker: str = field(name="worker")
    trial: str = field(name="trial")
    inferred_phases: bool = field(name="inferred_phases")
    driver_polls: int = field(name="driver_polls")
    overhead: dict[str, list[tuple[int, int]]] = field(name="overhead")


class _TrialConfig(msgspec.Struct):
    config: dict[str, Any] = field(name="config", default={})
    parameters: dict[str, int] = field(name="parameters", default={})


class _Stated(msgspec.Struct):
    values: dict[str, settings.Value] = field(name="values")
    host_gpus: int | None = field(name="host_gpus", default=None)


# By kind: the stored type, and the type in the code.
_TYPES: dict[str, tuple[type, type]] = {
    timers.ATTACHMENT: (_TimerLog, timers.TimerLog),
    series.SERIES: (_Series, series.Series),
    series.GPU_SAMPLES: (_Series, series.Series),
    processes.ATTACHMENT: (_ActorFacts, processes.Facts),
    settings.SETTINGS: (_Stated, settings.Stated),
    JOB: (StoredJob, StoredJob),
    CONFIG: (_TrialConfig, TrialConfig),
}


def to_stored(kind: str, value: object) -> bytes:
    data = msgspec.msgpack.encode(value)
    if kind not in _TYPES:
        return data
    stored, own = _TYPES[kind]
    value = msgspec.msgpack.decode(data, type=own)
    return msgspec.msgpack.encode(msgspec.convert(value, stored, from_attributes=True))


def from_stored(kind: str, data: bytes) -> object:
    """Raises msgspec's errors."""
    if kind not in _TYPES:
        return msgspec.Raw(data)
    stored, own = _TYPES[kind]
    value: object = msgspec.convert(msgspec.msgpack.decode(data, type=stored), own, from_attributes=True)
    if isinstance(value, TrialConfig):  # an early export holds the whole config, secrets included
        value.config = used_settings(value.config)
    elif isinstance(value, settings.Stated):
        value.values = listed(value.values.items())
    elif isinstance(value, timers.TimerLog):
        value.name = printable(value.name)
    return value
