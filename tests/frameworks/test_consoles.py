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


def skyrl_timer(name, seconds, inside=""):
    head = "2026-01-05 09:00:00.000 | INFO | skyrl.train.trainer:train:210 -"
    return f"{head} Started: '{name}'\n{inside}{head} Finished: '{name}', time cost: {seconds:.2f}s\n"


def skyrl_step(generate_s):
    parts = skyrl_timer("generate", generate_s) + skyrl_timer("postprocess_generator_output", 0)
    parts += skyrl_timer("train_critic_and_policy", 30, skyrl_timer("policy_train", 30))
    return skyrl_timer("step", generate_s + 35, parts + skyrl_timer("sync_weights", 5))


SKYRL_START = skyrl_timer("init_weight_sync_state", 9) + skyrl_timer("sync_weights", 7)


@pytest.mark.parametrize(
    ("resume", "first"),
    [
        ("", 1),
        ("Resuming from global_step: 36\n", 37),
        ("Training Batches Processed:  10%|#  | 20/200 [00:00<?, ?it/s]\n", 21),
    ],
)
def test_skyrls_timers_print_its_steps(cli, tmp_path, resume, first):
    sampled = skyrl_timer("step", 40, skyrl_timer("generate", 40))
    validated = skyrl_timer("eval", 200, skyrl_timer("dump_eval_results", 1))
    text = skyrl_step(60) + sampled + skyrl_step(70) + skyrl_step(80) + validated + "Training done!\n"
    path = put(tmp_path / "train.log", SKYRL_START + resume + validated + text)
    assert lengths(path) == [{first: 95, first + 1: 145, first + 2: 315}]
    assert mean_s(path)["generate"] == pytest.approx(250 / 3)


@pytest.mark.parametrize("other", ["dict", "events"])
def test_skyrls_steps_count_once_where_a_logger_has_them_too(tmp_path, other):
    rows = {n: {"timing/step": 35.0071 + n, "timing/generate": n + 0.0071} for n in range(1, 5)}
    text = "".join(skyrl_step(n) + (skyrl(n, rows[n]) if other == "dict" else "") for n in rows)
    put(tmp_path / "train.log", SKYRL_START + text + "Training done!\n")
    if other == "events":
        events(tmp_path / "tb", rows, 1)
    (run,) = load_all(tmp_path)
    assert run.log.timers.whole.values / 1e9 == pytest.approx([35.0071 + n for n in rows])
    assert len(run.job.launches) == 1


def test_a_second_launch_of_skyrl_counts_from_its_own_start(tmp_path):
    text = "".join(SKYRL_START + skyrl_step(each) * 2 for each in (60, 70)) + "Training done!\n"
    assert lengths(put(tmp_path / "a.log", text)) == [{1: 95, 2: 95}, {1: 105, 2: 105}]
