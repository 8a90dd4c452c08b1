"""Other people's real traces, against their vendors' totals or a plain reading."""

import gzip
import json

from tests.screens import explore, screen_text


def test_lane_totals(corpus, cli):
    expected = json.loads((corpus / "expected.json").read_text())
    assert expected
    for path, totals in expected.items():
        (row,) = cli.rows("summary", corpus / path, "--by", "lane")
        tolerance_ns = 1000 if "ascend" in path else 0
        assert all(abs(row[key] - value) <= tolerance_ns for key, value in totals.items()), (path, row)


async def test_every_folder_opens_in_the_explorer(corpus):
    folders = [
        *corpus.glob("public/kineto/*"),
        *corpus.glob("public/ascend-*/*"),
        *corpus.glob("captured/verl-*"),
    ]
    assert folders
    for folder in folders:
        async with explore(folder) as pilot:
            await pilot.press("]", "2", "w")
            assert pilot.app.session.lane.label in screen_text(pilot.app), folder


def test_the_time_between_discrete_files_is_not_idle(corpus, cli):
    folder = corpus / "captured/verl-discrete"
    recorded_us = 0
    for path in folder.glob("profile/*_rank1-*"):
        spans = [
            event for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "dur" in event
        ]
        recorded_us += max(e["ts"] + e["dur"] for e in spans) - min(e["ts"] for e in spans)
    (row,) = cli.rows("summary", folder, "--by", "lane", "--ranks", "1")
    assert abs(row["captured_ns"] - recorded_us * 1000) < 100
    assert row["compute_ns"] + row["comm_ns"] + row["idle_ns"] == row["captured_ns"] < row["work_span_ns"] / 2
