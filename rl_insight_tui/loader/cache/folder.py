"""Where shards live, what makes one current, and when one goes."""

import atexit
import errno
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from stat import S_ISDIR

import msgspec
import platformdirs

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats import plugins
from rl_insight_tui.loader.options import LoadOptions

FOLDER_VARIABLE = "RL_INSIGHT_TUI_CACHE"
LIMIT_VARIABLE = "RL_INSIGHT_TUI_CACHE_GB"
MAX_DEFAULT_BYTES = 20 * 10**9
_SHARE_OF_ROOM = 0.25  # a home folder is small, and has other uses
_SUFFIX, UNFINISHED_SUFFIX = ".shard", ".shard-part"
_UNPACKED_SUFFIX = ".unpacked"  # a folder in which an earlier release left an archive's members
_LISTING_SUFFIX, _MEMBERS_SUFFIX, _REFUSALS_SUFFIX = ".runs", ".members", ".refused"
_OURS = regex(
    rf"[0-9a-f]{{32}}(?:\{_SUFFIX}|\{_LISTING_SUFFIX}|\{_MEMBERS_SUFFIX}|\{_UNPACKED_SUFFIX}"
    rf"|\{_REFUSALS_SUFFIX})|[0-9].*-.*\{UNFINISHED_SUFFIX}"
)
_ABANDONED_AFTER_S = 3600


class Entry(msgspec.Struct, frozen=True):
    place: str  # thousands are listed in each load, and a Path costs more than its stat
    size_bytes: int
    used_s: float

    @property
    def path(self) -> Path:
        return Path(self.place)


@cache
def _code_version(folders: tuple[str, ...] = ("base", "frameworks", "formats", "loader")) -> bytes:
    """Returns a digest of the code that makes shards.

    Any change to it outdates them, with no number to remember to raise.
    """
    package = Path(__file__).parents[2]
    digest = hashlib.blake2b()
    for folder in folders:
        for parent, _, names in sorted(os.walk(package / folder)):
            for name in sorted(name for name in names if name.endswith((".py", ".toml"))):
                with open(os.path.join(parent, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    digest.update(repr(plugins.releases()).encode())
    return digest.digest()


def shard_name(files: Iterable[Path], member: bytes = b"") -> str:
    """Returns a name that changes whenever one of the files does. ctime catches a restored mtime."""
    digest = hashlib.blake2b(_code_version() + member, digest_size=16)
    for file in files:
        stat = file.stat()
        digest.update(os.fsencode(file.name))
        digest.update(repr((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest() + _SUFFIX


def listing_file(paths: Iterable[Path], options: LoadOptions) -> Path:
    """Returns where the summaries of the runs under some paths are kept. They also depend on the analyses."""
    version = _code_version(("store", "assemble", "analysis", "findings"))
    asked = repr(replace(options, jobs=None, niceness=0, run=None))
    return _file_of(paths, version + asked.encode(), _LISTING_SUFFIX)


def refusals_file(paths: Iterable[Path]) -> Path:
    """Returns the file that keeps which of the files under some paths are of no format, by `shard_name`."""
    return _file_of(paths, b"", _REFUSALS_SUFFIX)


def _file_of(paths: Iterable[Path], more: bytes, suffix: str) -> Path:
    asked = repr([os.path.abspath(path) for path in paths]).encode()
    return cache_folder() / (hashlib.blake2b(more + asked, digest_size=16).hexdigest() + suffix)


def members_file(archive: Path, named_by_user: bool) -> Path:
    """Returns the file that keeps the names and sizes of an archive's members."""
    return (cache_folder() / shard_name([archive], bytes([named_by_user]))).with_suffix(_MEMBERS_SUFFIX)


def store(file: Path, content: bytes) -> None:
    """Writes a small file whole, or not at all. A cache that cannot be written has its own warning."""
    with suppress(OSError):
        prepare(file.parent)
        descriptor, unfinished = tempfile.mkstemp(UNFINISHED_SUFFIX, f"{os.getpid()}-", file.parent)
        with open(descriptor, "wb") as written:
            written.write(content)
        os.replace(unfinished, file)


def cache_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("rl-insight-tui")).expanduser()


def prepare(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


@cache
def scratch_folder() -> Path:
    """Returns a private folder that goes when this process ends.

    It holds what the cache must not or cannot.
    """
    folder = tempfile.mkdtemp(prefix="rl-insight-tui-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def limit_bytes(folder: Path | None = None) -> int:
    """Returns the user's cap, or else a share of the room that the disk would have without the cache."""
    if text := os.environ.get(LIMIT_VARIABLE):
        try:
            return max(0, int(float(text) * 1e9))
        except (ValueError, OverflowError):
            message = f"{LIMIT_VARIABLE} must be a number such as 20, not {text!r}"
            raise InputError("bad_setting", message) from None
    folder = folder or cache_folder()
    free = free_bytes(folder)
    if _SHARE_OF_ROOM * free >= MAX_DEFAULT_BYTES:
        return MAX_DEFAULT_BYTES
    room_bytes = free + sum(entry.size_bytes for entry in entries(folder))
    return min(MAX_DEFAULT_BYTES, int(_SHARE_OF_ROOM * room_bytes))


def free_bytes(folder: Path) -> int:
    """Returns the free bytes on the disk that holds the folder, or would."""
    for place in (folder.absolute(), *folder.absolute().parents):
        with suppress(OSError):
            return shutil.disk_usage(place).free
    return 0


def is_full(cause: str) -> bool:
    return cause in map(os.strerror, (errno.ENOSPC, errno.EDQUOT))


def mark_used(shard: Path) -> None:
    with suppress(OSError):  # a read-only cache still serves
        os.utime(shard)


def entries(folder: Path) -> list[Entry]:
    """Returns our files in the folder, least recently used first. It may hold other people's too."""
    found = []
    with suppress(OSError), os.scandir(folder) as listed:
        for each in (each for each in listed if _OURS.fullmatch(each.name)):
            with suppress(FileNotFoundError):
                stat = each.stat()
                members = Path(each).rglob("*") if S_ISDIR(stat.st_mode) else None
                size_bytes = sum(member.stat().st_size for member in members) if members else stat.st_size
                found.append(Entry(each.path, size_bytes, stat.st_mtime))
    return sorted(found, key=lambda entry: entry.used_s)


def evict(folder: Path, max_bytes: int, keep: Collection[Path] = ()) -> None:
    """Shrinks the cache to `max_bytes`, sparing `keep` (the open run) and files that are being written."""
    found = entries(folder)
    total_bytes = sum(entry.size_bytes for entry in found)
    for entry in found:
        if entry.place.endswith(UNFINISHED_SUFFIX):
            remove = time.time() - entry.used_s > _ABANDONED_AFTER_S
        else:
            remove = entry.place.endswith(_UNPACKED_SUFFIX) or (
                total_bytes > max_bytes and entry.path not in keep
            )
        if remove:
            with suppress(OSError):
                (shutil.rmtree if entry.path.is_dir() else os.unlink)(entry.path)
                total_bytes -= entry.size_bytes
