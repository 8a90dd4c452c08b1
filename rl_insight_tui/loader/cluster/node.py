"""What runs on the nodes of a Ray cluster. A task takes a message, and yields an answer and any shard."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rl_insight_tui.base.machine import default_workers
from rl_insight_tui.base.problems import InputError, Problem
from rl_insight_tui.frameworks.framework import PathFacts
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.discovery.survey import SourceVersion, refusal, survey
from rl_insight_tui.loader.discovery.unpack import Unpacker
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.loader.workers.worker import Job, Outcome, run_job

_CHUNK_BYTES = 8 << 20  # the training job needs the object store too
_PUT_OFF = "archive_put_off"

Message = TypeVar("Message")


class Search(msgspec.Struct):
    paths: list[Path]
    # None lists archives unopened, since every node may see the same one.
    archive_named_by_user: bool | None = None
    token: str = ""  # random; it names the folder for an archive's members


class NodeFile(msgspec.Struct):
    """Tells whether two nodes see the same file."""

    found: SourceVersion
    # Holds while the file grows, as a log does between two nodes' looks at it.
    place: tuple[int, int, int] | None


class NodeListing(msgspec.Struct):
    files: list[NodeFile]
    archives: list[NodeFile]
    problems: list[Problem]
    missing: list[Path]
    workers: int


def encode(message: object) -> bytes:
    """Paths travel as bytes, since a file name need not be valid UTF-8."""
    return msgspec.msgpack.encode(message, enc_hook=os.fsencode)


def decode(data: bytes, message_type: type[Message]) -> Message:
    def path(_: type, value: Any) -> Path:
        return Path(os.fsdecode(value))

    return msgspec.msgpack.decode(data, type=message_type, dec_hook=path)


def code_version() -> str:
    return cache.shard_name([])


def search(message: bytes) -> Iterator[bytes]:
    request = decode(message, Search)
    archives: list[SourceVersion] = []

    def unpack(archive: Path, named_by_user: bool) -> tuple[Path, list[Problem]]:
        if request.archive_named_by_user is not None:
            (folder := _members_folder(request.token)).mkdir(mode=0o700, exist_ok=True)
            return Unpacker(folder, lambda: None)(archive, request.archive_named_by_user)
        source = Source(archive, PathFacts(), (archive,), named_by_user=named_by_user)
        archives.append(SourceVersion(source, cache.shard_name([archive])))
        raise InputError(_PUT_OFF, "")

    seen = survey(request.paths, unpack)
    problems = [problem for problem in seen.problems if problem.kind != _PUT_OFF]
    files = [[_node_file(found) for found in group] for group in (seen.found, archives)]
    yield encode(NodeListing(files[0], files[1], problems, seen.missing, default_workers()))


def _members_folder(token: str) -> Path:
    """Returns the folder for an archive's members.

    It must outlive the Ray worker that fills it, so the load removes it with `clean_up`.
    """
    return Path(tempfile.gettempdir(), f"rl-insight-tui-{token}")


def clean_up(message: bytes) -> Iterator[bytes]:
    shutil.rmtree(_members_folder(decode(message, str)), ignore_errors=True)
    yield b""


def _node_file(found: SourceVersion) -> NodeFile:
    file = found.source.files[0]
    with suppress(OSError):
        folder = file.parent.stat()
        return NodeFile(found, (file.stat().st_ino, folder.st_ino, folder.st_ctime_ns))
    return NodeFile(found, None)


def index(message: bytes) -> Iterator[bytes]:
    source = decode(message, Source)
    if problem := refusal(source):
        yield encode(Outcome(refusal=problem))
        return
    with tempfile.TemporaryDirectory(prefix="rl-insight-tui-") as folder:
        shard = Path(folder) / "shard"
        job = Job(source.shown_path, [os.fsencode(file) for file in source.files], [os.fsencode(shard)])
        outcome = run_job(job, lambda: None)
        yield encode(outcome)
        if outcome.shard:
            with shard.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk


TASKS: dict[str, Callable[[bytes], Iterator[bytes]]] = {
    "search": search,
    "index": index,
    "clean_up": clean_up,
}
