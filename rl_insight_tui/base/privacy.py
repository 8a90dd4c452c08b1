"""What may leave a run. This is the one place that decides it.

A run's files hold tokens, prompts, account names and the folders of its machine. The rules apply where
the data enters, so the cache and every output get only what has passed them:

- Numbers and their keys leave. Each key passes `public_keys`, which `SeriesBuilder` calls.
- Console text stays, but for the keys that pass `is_printed_key`.
- A setting leaves only if its framework lists it, and as `plain_value` gives it.
- Of a stack, each frame's function, file name and line leave, as `code_name` gives them.
- An archive's members are unpacked into a temporary folder, and never into the cache.

Paths are the exception, since the user needs them whole on their own terminal. Whatever is written for
others takes them from `public_path`, `public_text` or `public_problem`.

tests/test_privacy.py plants secrets in every kind of input, and searches every output for them.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import Problem
from rl_insight_tui.base.text import printable

MAX_TEXT, _MAX_DEPTH = 200, 4  # of a key or a setting's value
_MAX_NAME = 80
# A data set's path may be part of a key, as in `val//data/jane/gsm8k/acc/mean@1`.
_PATH_START = regex(
    r"(?<=[/_=:.-])/(?=[^/~])|(?<=\s)/(?=\S)|(?<!\w)(?:~|\.\.?)(?=/)|^/(?=(?:[^/]+/){3}|(?:mnt|scratch|lustre|gpfs|nfs)/)|(?:^|(?<=/))/?(?=(?:home|Users)/)"
)
_HOME = regex(r"(?:.*/)?(?:home|[Uu]sers)/[^/]+")
_STATISTIC = regex(r"(?:mean|min|max|std|median)|.*@\d.*")
# Only a part after the first may have spaces, as a data set's name does.
_PRINTED_KEY = regex(r"[\w@.%+#()\[\]-]+(?:/[^\s/]*(?: [^\s/]+){0,3})*")
_FOLDERS = regex(r"""(?<![^\s'"(=:])/(?:[^/\s'"]+/)+""")  # of an absolute path inside a message


def public_keys(keys: Sequence[str]) -> list[str]:
    """Returns logged keys with `~` for the folders of any path.

    Those that differ only there get a digest of them.
    """
    parts = [_split_at_folders(printable(key)) for key in keys]
    counts = Counter((before, after) for before, _, after in set(parts))
    names = []
    for before, folders, after in parts:
        mark = "~" if folders else ""
        if folders and counts[before, after] > 1:
            mark += digest(folders.encode(), 3)
        name = f"{before}{mark}{after}"
        names.append(name if len(name) <= MAX_TEXT else f"{name[: MAX_TEXT - 7]}…{digest(name.encode(), 3)}")
    return names


def digest(text: bytes, size: int = 6) -> str:
    """Returns what stands in for a name that must not be kept."""
    return hashlib.blake2b(text, digest_size=size).hexdigest() if text else ""


@lru_cache(4096)  # The runs of a sweep log the same keys.
def _split_at_folders(key: str) -> tuple[str, str, str]:
    """Splits a key into what precedes a path's folders, those folders, and all that follows them."""
    if not (start := _PATH_START.search(key)):
        return key, "", ""
    path = key[start.start() :]
    parts = path.split("/")
    statistic = next((at for at in range(2, len(parts)) if _STATISTIC.fullmatch(parts[at])), None)
    folders = "/".join(parts[: -1 if statistic is None else max(statistic - 2, 0)])
    if (home := _HOME.match(path)) and len(home[0]) > len(folders):
        folders = home[0]
    return key[: start.start()], folders, path[len(folders) :]


def is_printed_key(text: str) -> bool:
    """Whether some console text has the form of a key, and not of a sentence."""
    return len(text) <= 5 * MAX_TEXT and _PRINTED_KEY.fullmatch(text) is not None


def plain_value(value: object, depth: int = 0) -> Any:
    """Returns a listed setting's value if it is a number, a short text with no folders,
    or a list of those.
    """
    if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        return [plain_value(each, depth + 1) for each in value[:MAX_TEXT]]
    if isinstance(value, str) or (isinstance(value, int) and abs(value) >= 2**63):
        return _FOLDERS.sub("", printable(str(value)[: 50 * MAX_TEXT]))[:MAX_TEXT]
    return value if isinstance(value, int | float) else None


def code_name(text: str) -> str:
    """Returns the name of a function, a source file or a process group, with no folders."""
    return printable(text[:MAX_TEXT].replace("\\", "/").rpartition("/")[2])[:_MAX_NAME]


def public_path(given: Sequence[Path], path: str) -> str:
    """Returns a path from the folder that the user gave.

    Among several, or for a file, it begins with their name.
    """
    whole = Path(os.path.abspath(path))
    for each in given:
        root = Path(printable(os.path.abspath(each)))
        if whole.is_relative_to(root):
            is_the_run = len(given) == 1 and whole != root
            return str(whole.relative_to(root if is_the_run else root.parent))
    return whole.name


def public_text(given: Sequence[Path], text: str) -> str:
    """Returns a message without the folders above the paths that the user gave, or of any absolute path."""
    for each in given:
        for spelling in dict.fromkeys((os.path.abspath(each), str(each))):
            if "/" in spelling.strip("/"):  # the pattern below would stop at a space in it
                text = text.replace(printable(spelling), printable(each.name))
    return _FOLDERS.sub("", text)


def public_problem(given: Sequence[Path], problem: Problem) -> Problem:
    path, message = public_path(given, problem.path), public_text(given, problem.message)
    return msgspec.structs.replace(problem, path=path, message=message, is_inherited=False)
