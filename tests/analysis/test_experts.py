"""Expert load, against the sample's planted truth, hand-made dumps and real ones."""

import json
import shutil
import zipfile
from itertools import accumulate

import numpy as np
import pytest

from rl_insight_tui.report.experts import heat_strip
from sample_traces.make_expert_dumps import dump_name, tensor_pickle, write_dump
from tests.screens import explore, open_table, press, screen_text
from tests.traces import SAMPLES, write

SAMPLE = SAMPLES / "moe_experts"
TRUTH = json.loads((SAMPLE / "truth.json").read_text())


def write_calls(root, calls, role="actor_compute_log_prob"):
    for call, loads in enumerate(calls):
        write_dump(root / f"step_3/{role}/rank2/dump_tensor_data" / dump_name(call), loads)
    return root


def loads_of(cli, *args):
    return [row["loads"] for row in cli.rows("experts", *args)]


def test_the_sample_has_its_layers_and_its_hot_expert(cli):
    document = cli.json("experts", SAMPLE)
    assert [{key: row[key] for key in TRUTH["layers"][0]} for row in document["rows"]] == TRUTH["layers"]
    for row in document["rows"]:
        assert row["imbalance"] == pytest.approx(max(row["loads"]) / np.mean(row["loads"]))
    assert {key: document["hottest"][0][key] for key in TRUTH["hot"]} == TRUTH["hot"]
    assert (document["ranks"][0]["rank"], document["ranks"][0]["worst_layer"]) == (1, 2)
    assert "█" in cli("experts", SAMPLE).out.split("of the layer's mean")[0]


def test_the_shared_filters_apply(cli):
    rows = cli.rows("experts", SAMPLE, "--ranks", "1", "--phases", "update_actor", "--steps", "1")
    assert {(row["role"], row["rank"]) for row in rows} == {("actor_update", 1)}
    assert cli("experts", SAMPLE, "--steps", "9").status == 1 and "filters" in cli.err


@pytest.mark.parametrize("command", ["summary", "triage", "gaps", "memory", "info"])
def test_other_commands_point_to_experts(cli, command):
    assert cli(command, SAMPLE).status == 1 and "`experts`" in cli.err


def test_running_totals_become_counts_but_a_short_rise_does_not(cli, tmp_path):
    counts = [[5, 0, 9, 2, 7, 7, 1, 3], [4, 4, 8, 1, 1, 6, 2, 9]]
    assert loads_of(cli, write_calls(tmp_path / "a", [list(accumulate(each)) for each in counts])) == counts
    assert loads_of(cli, write_calls(tmp_path / "b", [[1, 2, 3]])) == [[1, 2, 3]]


def test_equal_neighbours_stay_two_layers_and_calls_sort_as_numbers(cli, tmp_path):
    layers = [[9, 1], [0, 0], [0, 0], [7, 2], [6, 3]]
    root = write_calls(tmp_path, [loads for loads in layers for _ in range(3)], "actor_update")
    assert loads_of(cli, root) == layers
    assert cli.rows("experts", root)[1]["imbalance"] is None
    assert cli("experts", root).status == 0


def test_micro_batches_add_up_when_the_layers_are_given(cli, tmp_path):
    root = write_calls(tmp_path, [[9, 1], [8, 2], [7, 3], [6, 4]], "my_role")
    assert loads_of(cli, root, "--layers", 2) == [[16, 4], [14, 6]]
    assert [cli.rows("experts", root)[0][key] for key in ("step", "role", "rank")] == [3, "my_role", 2]


def test_a_view_of_an_int32_storage_is_read(cli, tmp_path):
    write_dump(tmp_path / dump_name(0), [0, 8, 0, 5, 0, 6], "i", tensor_pickle("IntStorage", 6, 1, 3, 2))
    assert loads_of(cli, tmp_path) == [[8, 5, 6]]
    assert cli("experts", tmp_path).status == 0


@pytest.mark.parametrize("damage", ["cut", "float", "negative", "short", "code"])
def test_a_bad_dump_is_named_and_never_run(cli, tmp_path, damage):
    root, mark = write_calls(tmp_path / "run", [[3, 1]]), tmp_path / "mark"
    bad = next(root.rglob("*.pt")).with_name(dump_name(1))
    {
        "cut": lambda: write(bad, write_dump(bad, [1, 2]).read_bytes()[:200]),
        "float": lambda: write_dump(bad, [1.5], "f"),
        "negative": lambda: write_dump(bad, [-1, 2]),
        "short": lambda: write_dump(bad, [1], pickled=tensor_pickle("LongStorage", 4, 0, 4, 1)),
        "code": lambda: write_dump(bad, [1], pickled=f"cos\nmkdir\n(V{mark}\ntR.".encode()),
    }[damage]()
    assert loads_of(cli, root) == [[3, 1]]
    assert bad.name in cli.err and not mark.exists()
    assert cli("experts", root, "--strict").status == 3


def test_a_checkpoint_is_passed_over_unopened(cli, tmp_path, monkeypatch):
    write_dump(tmp_path / "model_world_size_8_rank_0.pt", [1, 2, 3])
    monkeypatch.setattr(zipfile, "ZipFile", None)
    assert cli("experts", tmp_path).status == 1 and "no readable profile" in cli.err


def test_a_narrow_map_keeps_the_hottest_expert():
    loads = [10] * 256
    loads[101] = 90
    assert heat_strip(loads, 64).plain == "▃" * 25 + "█" + "▃" * 38


def test_real_dumps_have_the_bytes_of_their_storage(cli, corpus):
    files = sorted((corpus / "public/gmm").rglob("*.pt"))
    stored = [zipfile.Path(file, f"{file.stem}/data/0").read_bytes() for file in files]
    assert loads_of(cli, corpus / "public/gmm") == [np.frombuffer(each, "<i8").tolist() for each in stored]


async def test_the_explorer_shows_the_map_beside_traces():
    async with explore(SAMPLE, SAMPLES / "verl_stack_memory", size=(100, 40)) as pilot:
        await open_table(pilot, "Experts")
        await press(pilot, *["down"] * 5)
        assert "hottest 5 (900," in screen_text(pilot.app)


def test_dumps_may_be_named_one_by_one_or_lie_in_an_archive(cli, tmp_path):
    root = write_calls(tmp_path / "run", expected := [[9, 1], [8, 2]])
    assert loads_of(cli, *root.rglob("*.pt")) == expected
    assert loads_of(cli, shutil.make_archive(tmp_path / "run", "gztar", root)) == expected
    assert loads_of(cli, root) == expected
    assert loads_of(cli, write_calls(root, [[5, 4]])) == [[5, 4], [8, 2]]  # the cache sees the change


async def test_the_explorer_applies_the_filters_to_dumps():
    async with explore(SAMPLE, SAMPLES / "verl_stack_memory", phases=frozenset({"actor_update"})) as pilot:
        await open_table(pilot, "Experts")
        assert set(pilot.app.tables.state.frame["role"]) == {"actor_update"}
