"""The consoles of NeMo-RL, OpenRLHF, SkyRL, AReaL and ROLL, written after their source."""

import json
import pprint

import pytest

from tests.frameworks.timer_rows import CASES as TIMERS, steps
from tests.logs import CASES, events, lengths, mean_s, put
from tests.traces import load_all, problem_kinds


def nemo_rl(step, row):
    row = {key.removeprefix("timing/train/"): value for key, value in row.items() if "per_sec" not in key}
    items = [f"Total step time: {row.pop('total_step_time'):.2f}s"]
    items += [f"{name}: {seconds:.2f}s (1.0%)" for name, seconds in row.items()]
    epoch = f"{'=' * 25} Epoch {(step + 1) // 2}/9 {'=' * 25}\n" if step % 2 else ""
    heading = f"{epoch}{'=' * 25} Step {2 - step % 2}/2 {'=' * 25}\n  • Avg Reward: 0.5000\n⏱️  Timing:\n"
    return heading + "".join(f"  • {item}\n" for item in items)


def openrlhf(step, row):
    return f"✨ Global step {step}: { ({key.removeprefix('train/'): value for key, value in row.items()}) }\n"


def skyrl(step, row):
    printed = pprint.pformat({key: f"{value:.4f}" for key, value in row.items()} | {"trainer/epoch": 0})
    return f"| INFO | tracking:log:9 - \x1b[1mStep {step}: \n{printed}\x1b[0m\n"


def areal(step, row):
    cells = [f"{key:<24} │ {value:11.4e}" for key, value in row.items()]
    lines = "├──┼──┤\n".join(f"│ {' │ '.join(cells[at : at + 2])} │\n" for at in range(0, len(cells), 2))
    return f"Epoch 1/1 Step {step + 1}/9 Train step {step + 1}/9 done.\n╒══╤══╕\n{lines}╘══╧══╛\n"


def roll(step, row):
    return f"[INFO] {json.dumps(row)}\n[INFO] pipeline step {step} finished\n"


@pytest.mark.parametrize("prefix", ["", "\x1b[36m(Trainer pid=7)\x1b[0m "])
@pytest.mark.parametrize("printed", [nemo_rl, openrlhf, skyrl, areal, roll])
def test_a_console_gives_what_the_event_file_does(cli, tmp_path, printed, prefix):
    key, seconds, phases = TIMERS[printed.__name__.replace("_", "-")]
    rows = {step: {key.format(name): each for name, each in seconds.items()} for step in range(1, 5)}
    text = "".join(printed(*row) for row in rows.items())
    path = put(tmp_path / "train.log", "".join(prefix + line for line in text.splitlines(keepends=True)))
    assert steps(cli, path) == dict.fromkeys(rows, (10, phases))
    assert not problem_kinds(load_all(path)[0])
    events(tmp_path / "tb", rows)
    assert len(load_all(tmp_path)) == 1


def test_nemo_rls_console():
    times_s = mean_s(CASES / "nemo-rl-console")
    shares = [times_s[name] / 40 for name in ("step", "generation", "policy_training")]
    assert shares == pytest.approx([1, 0.7, 0.15], rel=0.02)


def test_nemo_rls_steps_are_counted_where_no_heading_numbers_them(tmp_path):
    text = "".join(f"  • Total step time: {s}.00s\n  • policy_training: 5.00s\n" for s in (20, 18))
    assert lengths(put(tmp_path / "driver.log", text)) == [{1: 20, 2: 18}]
