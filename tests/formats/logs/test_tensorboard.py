"""What TensorBoard's files say beyond their scalars."""

import pytest

from sample_traces import log_writers as logs
from tests.traces import write

T0 = 1_800_000_000


@pytest.mark.parametrize("first", [11, 13])
def test_purge_step_voids_the_earlier_launch_from_that_step_on(cli, tmp_path, first):
    before = ((T0 + 10 * step, step, {"timing_s/step": 10}) for step in range(1, 21))
    write(tmp_path / "events.out.tfevents.1.host", logs.event_file(before))
    start = logs.event_file([]) + logs.event(T0 + 900, 11, logs.field(7, logs.field(1, 1)))
    after = (
        logs.scalar_events(T0 + 900 + 20 * step, step, {"timing_s/step": 20}) for step in range(first, 15)
    )
    write(tmp_path / "events.out.tfevents.2.host", start + b"".join(after))
    found = {row["step"]: row["value"] for row in cli.rows("metrics", tmp_path)}
    assert found == dict.fromkeys(range(1, 11), 10) | dict.fromkeys(range(first, 15), 20)
