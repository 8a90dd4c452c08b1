"""MoE expert load: the `group_list` argument of a grouped matmul, as `torch.save` wrote it.

The file is a zip of a pickle and the tensor's bytes. The pickle is only tokenised, for the
tensor's type and shape; nothing in it is imported, built or called.
"""

import os
import re
import zlib
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.model import Attachment, Format, Reading

NAME = "expert-dump"
LOADS = "expert_load"  # by file name, a number for each expert
SUFFIX = "group_list.pt"

# torch names the zip's folder after the file, so a checkpoint is ruled out by its first bytes.
_FIRST_MEMBER = regex(rb"PK\x03\x04.{26}[^/\0]{0,255}group_list/data\.pkl", re.DOTALL)
_MAX_MEMBER_BYTES, _MAX_PICKLE_BYTES, _MAX_EXPERTS, _MAX_TOKENS = 1 << 24, 1 << 12, 1 << 16, 1 << 40
_DUMPS_AT_ONCE = 1000
_TYPES = {"torch LongStorage": "i8", "torch IntStorage": "i4", "torch ShortStorage": "i2"}


class _Layout(NamedTuple):
    dtype: str
    key: str
    offset: int
    length: int
    stride: int


def is_dump(path: Path, head: bytes) -> bool:
    return path.name.endswith(SUFFIX) or bool(_FIRST_MEMBER.match(head))


def files_in(folder: Path) -> list[Path]:
    """Dumps come by the thousand, so those of a folder are one source, with one shard."""
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if is_listed(entry))
    return [folder / name for name in names]


def is_listed(entry: os.DirEntry[str]) -> bool:
    return entry.name.endswith(SUFFIX) and not entry.name.startswith("._") and entry.is_file()


def _read(path: Path, problems: ProblemLog) -> Reading:
    if not path.is_dir():
        yield Attachment(LOADS, {printable(path.name): _loads(path)})
        return
    files = files_in(path)
    for first in range(0, len(files), _DUMPS_AT_ONCE):
        loads = {}
        for file in files[first : first + _DUMPS_AT_ONCE]:
            try:
                loads[printable(file.name)] = _loads(file)
            except InputError as error:
                problems.add(error.kind, f"{file.name}: {error}", Severity.LOSS)
        if loads:
            yield Attachment(LOADS, loads)


def _loads(path: Path) -> list[int]:
    import zipfile

    def member(name: str, most_bytes: int = _MAX_MEMBER_BYTES) -> bytes:
        with archive.open(f"{folder}/{name}") as file:
            if len(data := file.read(most_bytes + 1)) > most_bytes:
                raise ValueError(f"its {name} is too large for a list of experts")
        return data

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            folder = names[0].partition("/")[0]
            layout = _layout(member("data.pkl", _MAX_PICKLE_BYTES))
            is_big = f"{folder}/byteorder" in names and member("byteorder") == b"big"
            storage = np.frombuffer(member(f"data/{layout.key}"), (">" if is_big else "<") + layout.dtype)
        loads = storage[layout.offset + layout.stride * np.arange(layout.length)]
        if loads.min() < 0 or int(loads.max()) > _MAX_TOKENS:
            raise ValueError("it holds a negative or absurd number of tokens")
    except zipfile.BadZipFile as error:
        message = f"this expert dump is cut short, damaged, or not in torch.save's zip format ({error})"
        raise InputError("bad_expert_dump", message) from error
    except (ValueError, LookupError, RuntimeError, EOFError, OverflowError, OSError, zlib.error) as error:
        raise InputError("bad_expert_dump", f"this expert dump cannot be read: {error}") from error
    return list(map(int, loads.tolist()))


@lru_cache(maxsize=64)
def _layout(pickled: bytes) -> _Layout:
    import pickletools

    tokens = [(code.name, value) for code, value, _ in pickletools.genops(pickled)]
    texts = [value for _, value in tokens if isinstance(value, str)]
    numbers = [value for name, value in tokens if name.startswith(("BININT", "LONG1")) and value is not None]
    if len(texts) < 4 or not texts[0].startswith("torch._utils _rebuild_tensor") or texts[1] != "storage":
        raise ValueError("it does not hold a plain tensor")
    if texts[2] not in _TYPES:
        raise ValueError(f"it holds a {texts[2].replace(' ', '.')}, not whole numbers")
    if len(numbers) != 4:  # the storage's size and the offset, then a length and a stride per dimension
        raise ValueError("its tensor is not one number per expert")
    _, offset, length, stride = numbers
    if not 0 < length <= _MAX_EXPERTS or offset < 0 or stride < 0:
        raise ValueError(f"its tensor has {length:,} values from {offset:,}, which is no list of experts")
    return _Layout(_TYPES[texts[2]], texts[3], offset, length, stride)


FORMAT = Format(NAME, is_dump, _read)
