import io
import random
import shutil
import tarfile
import zipfile
from contextlib import closing

import pytest
import zstandard

from rl_insight_tui.analysis.job.console_text import ConsoleText
from rl_insight_tui.formats.io import streams
from rl_insight_tui.loader.cache.folder import scratch_folder
from rl_insight_tui.loader.discovery import unpack
from rl_insight_tui.loader.load import load_captures
from rl_insight_tui.loader.options import LoadOptions
from tests import traces as t
from tests.traces import SAMPLES, lane_labels, load, problem_kinds, trace_text, write, write_trace

TRACE = trace_text([t.kernel(10, 20)]).encode()


def tar_of(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize(
    ("sample", "form"), [("verl_gpu", "gztar"), ("verl_ascend", "zip"), ("verl_faults", "tar")]
)
def test_an_archive_equals_its_folder(tmp_path, cache_folder, sample, form):
    archive = tmp_path / "no extension"
    shutil.move(shutil.make_archive(tmp_path / "run", form, SAMPLES / sample, "profile"), archive)
    expected, run = load(SAMPLES / sample / "profile"), load(archive)
    assert run.spans.equals(expected.spans) and problem_kinds(run) == problem_kinds(expected)
    assert all(capture.path.startswith(f"{archive}/profile/") for capture in run.captures)
    assert load_captures([archive], LoadOptions()).indexed == 0
    assert list(tmp_path.iterdir()) == [archive]


def test_a_cached_archive_is_unpacked_only_to_read_a_member(tmp_path, cache_folder, cli, monkeypatch):
    error = b'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyError: 7\n'
    log = b"step:1 - timing_s/gen:2.0 - timing_s/step:3.0\n" + error
    members = {"a/rank0.json": TRACE, "a/train.log": log, "notes.txt": b"hello", "empty.json": b""}
    archive, opened, listed = tar_of(tmp_path / "run.tar.gz", members), [], unpack.archives.members
    monkeypatch.setattr(unpack.archives, "members", lambda path: opened.append(path) or listed(path))
    cold, cached = cli.json("info", archive), cli.json("info", archive)
    assert len(opened) == 1 and cold["captures"]
    assert all(cached[key] == cold[key] for key in ("lanes", "captures", "problems"))

    loaded = load_captures([archive], LoadOptions())
    for shard in cache_folder.glob("*.shard"):
        shard.unlink()
    assert [len(each) for each in loaded.captures[0].work()] == [1, 0, 0] and len(opened) == 2
    assert cli.json("info", archive)["captures"] == cold["captures"] and len(opened) == 3
    source = load_captures([archive], LoadOptions()).attachments[0].source
    with closing(ConsoleText(source)) as console:
        assert [line.text for line in console.lines(0, 1, is_backward=False)][-1] == "KeyError: 7"


def test_no_member_is_written_outside_the_cache(tmp_path, cache_folder, cli):
    members = {
        "link": str(tmp_path),
        "link/a.json": TRACE,
        f"{tmp_path}/b.json": TRACE,
        "../../../c.json": TRACE,
    }
    archive = tar_of(tmp_path / "run.tar.gz", members | {"x" * 300: TRACE})
    run = load(archive)
    assert problem_kinds(run) == {"lost_member": 1, "skipped_member": 1, "duplicate": 1}
    assert (list(tmp_path.iterdir()), list(cache_folder.parent.iterdir())) == ([archive], [cache_folder])
    assert not any(path.is_symlink() for path in cache_folder.rglob("*"))
    assert not any(path.stat().st_mode & 0o077 for path in cache_folder.iterdir())
    assert cli("cache", "clear").status == 0 and not list(cache_folder.iterdir())


@pytest.mark.parametrize("size", [2 * 1024, 2 * 1024 + 100, 2 * 1024 + 600])
def test_a_cut_tar_keeps_its_whole_members(tmp_path, size):
    members = {f"{rank}.json": trace_text([t.kernel(10, 20)], rank=rank).encode() for rank in range(3)}
    cut = write(tmp_path / "cut.tar", tar_of(tmp_path / "whole.tar", members).read_bytes()[:size])
    for _ in ("cold", "cached"):
        run = load(cut)
        assert lane_labels(run) == ["r0", "r1"]
        assert [(p.path, p.severity) for p in run.problems] == [(str(cut), "loss")]


def test_damaged_archives_never_crash(tmp_path):
    chance = random.Random(2)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", TRACE)
    tar = tar_of(tmp_path / "a.tar", {"a.json": TRACE}).read_bytes()
    for whole in ((tmp_path / "a.zip").read_bytes(), tar[:2048], zstandard.compress(tar)):
        for _ in range(25):
            damaged = bytearray(whole)
            damaged[chance.randrange(len(whole))] = chance.randrange(256)
            run = load(write(tmp_path / "damaged", bytes(damaged)))
            assert run.lanes or run.problems


def test_an_archive_that_changed_is_read_again(tmp_path):
    for rank in (0, 5):
        archive = tar_of(
            tmp_path / "run.tar.gz", {"a.json": trace_text([t.kernel(10, 20)], rank=rank).encode()}
        )
        assert lane_labels(load(archive)) == [f"r{rank}"]


def test_members_that_an_earlier_release_cached_are_removed(tmp_path, cache_folder):
    left = write(cache_folder / f"{'0' * 32}.unpacked/content/config.yaml", "api_key: 1")
    load(write(tmp_path / "a.json", TRACE))
    assert not left.exists()


def test_archives_beside_the_traces(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setattr(unpack, "_BULKY_BYTES", 1000)
    write_trace(tmp_path / "a.json", [t.kernel(10, 20)], rank=1)
    tar_of(tmp_path / "node2.tar.gz", {"a.json": TRACE})
    tar_of(tmp_path / "model.tar.gz", {"config.json": b"{}", "weights": bytes(2000)})
    with zipfile.ZipFile(tmp_path / "model.pth.tar", "w") as checkpoint:
        checkpoint.writestr("model/data.pkl", b"\x80\2")
    run = load(tmp_path)
    assert (lane_labels(run), problem_kinds(run)) == (["r0", "r1"], {"skipped_file": 1, "foreign_file": 1})
    assert {problem.severity for problem in run.problems} == {"note"}


def test_a_zip_stops_at_the_inflation_limit(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setattr(streams, "FREE_INFLATION_BYTES", 0)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", TRACE)
        archive.writestr("b.log", b"x" * 9_000_000)
    run = load(tmp_path / "a.zip")
    assert (lane_labels(run), problem_kinds(run)["over_limit"]) == (["r0"], 1)
    assert next(scratch_folder().rglob("b.log")).stat().st_size < 3_000_000
