"""The file that an export goes to: whole or absent, and never one of the inputs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats import ascend_folder
from rl_insight_tui.formats.registry import detect
from rl_insight_tui.formats.streams import is_archive, read_head
from rl_insight_tui.loader.discover import STDIN, discover
from rl_insight_tui.loader.paths import read_path


def lies_in(output: Path, inputs: Sequence[Path]) -> bool:
    return any(Path(os.path.realpath(output)).is_relative_to(os.path.realpath(path)) for path in inputs)


def check_output(output: Path, inputs: Sequence[Path]) -> None:
    """Before loading, which may take minutes."""
    if not output.exists():
        return
    inputs = [Path("/dev/stdin") if path == STDIN else path for path in inputs]  # it may be redirected
    if not output.is_file():
        raise InputError("bad_output", f"{output} is not a file; name the file to write")
    if _is_among(output, inputs) or (_is_reached(output, inputs) and _holds_data(output)):
        raise InputError("bad_output", f"{output} is one of the inputs; choose another output")


def _is_among(output: Path, files: Sequence[Path]) -> bool:
    return any(file.exists() and file.samefile(output) for file in files)


def _is_reached(output: Path, inputs: Sequence[Path]) -> bool:
    """Links may lead out of the input folders."""
    return lies_in(output, inputs) or _is_among(
        output, [file for source in discover(inputs)[0] for file in (*source.files, *source.side_files)]
    )


def _holds_data(file: Path) -> bool:
    """False for such as last time's report, beside the profiles."""
    try:
        detect(file)
    except InputError as error:
        return (
            error.kind not in ("foreign_file", "empty_file")
            or is_archive(read_head(file))
            or read_path(file.resolve()).looks_like_trace
            or any(ascend_folder.is_capture_folder(folder) for folder in file.resolve().parents[:2])
        )
    return True


@contextmanager
def written_whole(output: Path) -> Iterator[BinaryIO]:
    final = Path(os.path.realpath(output))
    unfinished = final.with_name(f".{os.urandom(6).hex()}.part")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(unfinished, final)
    except OSError as error:
        raise InputError("bad_output", f"{output} was not written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()
