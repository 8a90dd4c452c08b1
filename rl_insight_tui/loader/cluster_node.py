"""What runs on the nodes of a Ray cluster. A task takes a message, and yields an answer and any shard."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rl_insight_tui.base.machine import default_workers
from rl_insight_tui.base.problems import InputError, Problem
from rl_insight_tui.loader import cache
from rl_insight_tui.loader.discover import Source
from rl_insight_tui.loader.paths import PathFacts
from rl_insight_tui.loader.site import ThisMachine
from rl_insight_tui.loader.survey import Found, refusal, survey
from rl_insight_tui.loader.worker import Job, Outcome, run_job

_CHUNK_BYTES = 8 << 20  # the training job needs the object store too
_PUT_OFF = "archive_put_off"

Message = TypeVar("Message")


class Search(msgspec.Struct):
    paths: list[Path]
    # None lists archives unopened, since every node may see the same one.
    archive_named_by_user: bool | None = None


class Sighting(msgspec.Struct):
    """Tells whether two nodes see the same file."""

    found: Found
    # Holds while the file grows, as a log does between two nodes' looks at it.
    place: tuple[int, int, int] | None


class Holdings(msgspec.Struct):
    sightings: list[Sighting]
    archives: list[Sighting]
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
    archives: list[Found] = []
    machine = ThisMachine(None, cache.cache_folder(), lambda: None)

    def unpack(archive: Path, named_by_user: bool) -> tuple[Path, list[Problem]]:
        if request.archive_named_by_user is not None:
            return machine.unpack(archive, request.archive_named_by_user)
        source = Source(archive, PathFacts(), (archive,), named_by_user=named_by_user)
        archives.append(Found(source, cache.shard_name([archive])))
        raise InputError(_PUT_OFF, "")

    seen = survey(request.paths, unpack)
    if machine.unpacked:
        cache.evict(cache.cache_folder().absolute(), cache.limit_bytes(), machine.unpacked)
    problems = [problem for problem in seen.problems if problem.kind != _PUT_OFF]
    sightings = [[_sighting(found) for found in group] for group in (seen.found, archives)]
    yield encode(Holdings(sightings[0], sightings[1], problems, seen.missing, default_workers()))


def _sighting(found: Found) -> Sighting:
    file = found.source.files[0]
    with suppress(OSError):
        folder = file.parent.stat()
        return Sighting(found, (file.stat().st_ino, folder.st_ino, folder.st_ctime_ns))
    return Sighting(found, None)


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


TASKS: dict[str, Callable[[bytes], Iterator[bytes]]] = {"search": search, "index": index}
