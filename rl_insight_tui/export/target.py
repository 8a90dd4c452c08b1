"""The file that an export goes to: whole or absent, and never one that holds the user's data."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.export.sheets import is_own_table
from rl_insight_tui.formats.ascend import folder as ascend_folder
from rl_insight_tui.formats.exported import parquet as exported_parquet, perfetto as exported_perfetto
from rl_insight_tui.formats.io.streams import is_archive, read_head
from rl_insight_tui.formats.registry import detect
from rl_insight_tui.loader.discovery.walk import STDIN, discover, read_path
from rl_insight_tui.store.run import Run


def lies_in(output: Path, inputs: Sequence[Path]) -> bool:
    return any(Path(os.path.realpath(output)).is_relative_to(os.path.realpath(path)) for path in inputs)


def check_output(output: Path, inputs: Sequence[Path]) -> None:
    """Refuses an output that must not be replaced. It runs before loading, which may take minutes."""
    if not output.exists():
        return
    inputs = [Path("/dev/stdin") if path == STDIN else path for path in inputs]  # it may be redirected
    if not output.is_file():
        raise InputError("bad_output", f"{output} is not a file; name the file to write")
    if _is_among(output, inputs) or (_holds_data(output) and _is_reached(output, inputs)):
        raise InputError("bad_output", f"{output} is one of the inputs; choose another output")
    if _holds_data(output):
        message = f"{output} holds a profile or a log, and is not replaced; name the output after -o"
        raise InputError("bad_output", message)
    if not output.stat().st_mode & 0o222 or not os.access(output, os.W_OK):  # root may write anything
        raise InputError("bad_output", f"{output} is read-only; choose another output")


def check_unused(output: Path, run: Run) -> None:
    """Refuses an output that was loaded.

    An earlier export in an input folder may be the only copy of its data.
    """
    sources = {each.source for each in run.captures} | {each.source for each in run.attachments}
    if output.exists() and _is_among(output, [file for source in sources for file in source.files]):
        raise InputError("bad_output", f"{output} is one of the inputs; choose another output")


def _is_among(output: Path, files: Sequence[Path]) -> bool:
    return any(file.exists() and file.samefile(output) for file in files)


def _is_reached(output: Path, inputs: Sequence[Path]) -> bool:
    """Whether loading would reach the output, perhaps through a link that leads out of the input folders."""
    return lies_in(output, inputs) or _is_among(
        output, [file for source in discover(inputs)[0] for file in (*source.files, *source.side_files)]
    )


def _holds_data(file: Path) -> bool:
    """Whether we would read the file as input, and did not write it ourselves."""
    try:
        found = detect(file)
    except InputError as error:
        named = file.resolve()
        with file.open("rb") as content:
            # Our Perfetto exports end in .json.gz too, so that suffix counts only on packed data.
            if content.read(2) != b"\x1f\x8b":
                named = named.with_name(named.name.removesuffix(".gz"))
        return (
            error.kind not in ("foreign_file", "empty_file")
            or is_archive(read_head(file))
            or named.name == "params.json"
            or read_path(named).looks_like_trace
            or any(ascend_folder.is_capture_folder(folder) for folder in named.parents[:2])
        )
    return found not in (exported_parquet.FORMAT, exported_perfetto.FORMAT) and not is_own_table(file)


@contextmanager
def written_whole(output: Path) -> Iterator[BinaryIO]:
    final = Path(os.path.realpath(output))
    unfinished = final.with_name(f".{os.urandom(6).hex()}.part")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        old = final.stat() if final.exists() else None
        with open(unfinished, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            if old:
                _keep_access(file.fileno(), old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(unfinished, final)
    except OSError as error:
        raise InputError("bad_output", f"{output} was not written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


def _keep_access(descriptor: int, old: os.stat_result) -> None:
    with suppress(OSError):  # only root may give a file away
        os.fchown(descriptor, old.st_uid, -1)
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:  # the rights of the old group must not pass to ours
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
    else:
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
