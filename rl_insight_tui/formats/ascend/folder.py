"""The `*_ascend_pt` folder that torch_npu writes, and what its text and database forms share."""

import os
from pathlib import Path
from typing import Any

import orjson

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.model import Identity

OUTPUT_FOLDER = "ASCEND_PROFILER_OUTPUT"
MEMORY_FILES = ("memory_record.csv", "operator_memory.csv")
TRANSIT_FILES = ("analysis.db", "communication.json")
# The name of each call ends in its group and its number. Totals go by what precedes them.
HCCL_CALL = r"^(hcom_[A-Za-z]+)_+\d+_\d+_\d+$"
_TORCH_SUFFIX, _MINDSPORE_SUFFIX = "_ascend_pt", "_ascend_ms"
_DATABASES = [f"ascend_*_profiler*.db{suffix}" for suffix in ("", ".gz", ".zst")]
_MAX_SIDE_FILE_BYTES = 16_000_000
_RANK_IN_NAME = regex(r"(?:profiler_info|ascend_[a-z]+_profiler)_(\d{1,9})\.")


def is_capture_folder(folder: Path) -> bool:
    return folder.name.endswith((_TORCH_SUFFIX, _MINDSPORE_SUFFIX)) or os.path.isdir(
        f"{folder}/{OUTPUT_FOLDER}"
    )


def enclosing_folder(path: Path) -> Path | None:
    """Returns the capture folder of an output folder, or of a file inside one."""
    if OUTPUT_FOLDER not in path.parts[-2:]:
        return None
    return path.parent if path.name == OUTPUT_FOLDER else path.parent.parent


def trace_files(folder: Path) -> list[Path]:
    """Returns the forms in which the folder holds its capture, best first."""
    output = folder / OUTPUT_FOLDER
    found = [file for pattern in (*_DATABASES, "trace_view.json*") for file in sorted(output.glob(pattern))]
    if not found:
        call = "import torch_npu; torch_npu.profiler.profiler.analyse"
        if folder.name.endswith(_MINDSPORE_SUFFIX):
            call = "from mindspore.profiler.profiler import analyse; analyse"
        raise InputError(
            "unparsed_ascend",
            "this Ascend capture has not been parsed. On a machine with CANN, run in Python: "
            f"{call}({str(folder.absolute())!r})",
        )
    if files := [file for file in found if file.is_file()]:  # opening a pipe would hang
        return files
    raise InputError("unreadable_file", f"{found[0].name} is not a regular file")


def side_files(trace: Path) -> list[Path]:
    """Returns the other files that are read with a trace, so that a change to one outdates the cache."""
    return [*_identity_files(trace), *memory_files(trace), *transit_files(trace)]


def memory_files(trace: Path) -> list[Path]:
    return _beside(trace, MEMORY_FILES)


def transit_files(trace: Path) -> list[Path]:
    return _beside(trace, TRANSIT_FILES)


def _beside(trace: Path, names: tuple[str, ...]) -> list[Path]:
    beside = [trace.with_name(name) for name in names] if enclosing_folder(trace) else []
    return [file for file in beside if file.is_file()]


def _identity_files(trace: Path) -> list[Path]:
    folder = enclosing_folder(trace)
    return sorted(folder.glob("profiler_*.json")) if folder else []


def read_identity(trace: Path) -> Identity:
    fields: dict[str, Any] = {}
    files = _identity_files(trace)
    for file in files:
        fields |= read_object(file)
    rank = whole_number(fields.get("rank_id"))
    if rank is None:
        named = (_RANK_IN_NAME.match(file.name) for file in (*files, trace))
        rank = next((int(match[1]) for match in named if match), None)
    groups: dict[str, list[int]] = {}
    world_size = None
    described = fields.get("parallel_group_info")
    if isinstance(described, dict):
        for key, group in described.items():
            ranks = group.get("global_ranks") if isinstance(group, dict) else None
            if isinstance(ranks, list) and all(type(r) is int and r >= 0 for r in ranks):
                groups[printable(key)] = ranks
                world_size = len(ranks) if group.get("group_name") == "default_group" else world_size
    return Identity(rank=rank, world_size=world_size, groups=groups)


def read_object(file: Path, max_bytes: int = _MAX_SIDE_FILE_BYTES) -> dict[str, Any]:
    try:
        if not file.is_file() or file.stat().st_size > max_bytes:
            return {}
        content = orjson.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}  # the rank is also in the file's name, and a missing one is reported later
    return content if isinstance(content, dict) else {}


def is_comm_helper(kernel_name: str) -> bool:
    """Whether a kernel carries out a collective, so that the vendor keeps it out of compute."""
    return kernel_name.endswith(("AicpuKernel", "AivKernel"))
