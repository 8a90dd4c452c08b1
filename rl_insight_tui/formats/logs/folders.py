"""The files that lie around a log: those that it is read with, and those that hold nothing for us."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.logs import trainer_state, tune
from rl_insight_tui.frameworks.evident import is_evaluation
from rl_insight_tui.frameworks.registry import FRAMEWORKS, UNKNOWN, framework_of_keys

WANDB_FOLDER = "wandb_folder"  # This attachment is the digest of the one run's folder that a console names.
CONSOLE_COPY = "output.log"  # wandb's, in `files/`
SUMMARY, _SUMMARY_BYTES = "wandb-summary.json", 1_000_000
RUN_PREFIX = r"(?:offline-)?run-\d{8}_\d{6}-"  # The run's id follows it in a folder's name.
_RUN_FOLDER = regex(RUN_PREFIX + ".+")
_BESIDE_RUNS = regex(r"latest-run|debug(?:-[\w.-]+)?\.log|settings|wandb-resume\.json|sweep-\w+")
_IN_RUN = regex(r"logs|tmp|.*\.wandb\.\w+")
_IN_FILES = regex(
    r"config\.yaml|wandb-[\w-]+\.jsonl?|requirements\.txt|conda-environment\.yaml"
    r"|\w*diff\w*\.patch|code|media|artifact"
)


def wandb_beside(path: Path) -> Path | None:
    """The `.wandb` of the run whose `files/` holds this path."""
    run, name = os.path.split(os.path.dirname(os.path.abspath(path)))
    found = sorted(Path(run).glob("*.wandb")) if name == "files" else []
    return next((each for each in found if each.is_file()), None)


def run_folder(path: Path) -> Path | None:
    """The folder of the wandb run that holds a file."""
    return next((each for each in path.absolute().parents[:2] if _RUN_FOLDER.fullmatch(each.name)), None)


def run_name(folder: Path) -> str:
    """A run's folder goes by its id, as its `.wandb` does."""
    return printable(f"run-{folder.name.partition('run-')[2].partition('-')[2]}")


def began_s(path: Path) -> float | None:
    """The time in the name of the run's folder that holds a file. It names no zone, and is read as UTC."""
    if folder := run_folder(path):
        with suppress(ValueError):
            written = folder.name.partition("run-")[2][:15]
            return datetime.fromisoformat(written.replace("_", "T")).replace(tzinfo=UTC).timestamp()
    return None


def side_files(path: Path) -> list[Path]:
    whole = wandb_beside(path) if path.name == CONSOLE_COPY else None
    return [whole] if whole else trainer_state.side_files(path) or tune.side_files(path)


def without_clutter(folder: Path, entries: Sequence[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """wandb's own bookkeeping holds the environment and account details, so it is never opened."""
    if any(entry.name.endswith(".wandb") for entry in entries) or _lacks_only_history(folder):
        is_run = any(e.name == "files" for e in entries) or any(
            _RUN_FOLDER.fullmatch(name) for name in _names(folder)
        )
        return [entry for entry in entries if not (is_run and _IN_RUN.fullmatch(entry.name))]
    if any(_RUN_FOLDER.fullmatch(entry.name) for entry in entries):
        return [entry for entry in entries if not _BESIDE_RUNS.fullmatch(entry.name)]
    if wandb_beside(folder / CONSOLE_COPY) or (folder.name == "files" and _lacks_only_history(folder.parent)):
        return [e for e in entries if _stands_in(e) or not (_IN_FILES.fullmatch(e.name) or _is_blank(e))]
    return list(entries)


def _stands_in(entry: os.DirEntry[str]) -> bool:
    """The summary is the last row of history. A framework's is trusted only with its own step."""
    path = Path(entry.path)
    if entry.name != SUMMARY or not entry.is_file() or wandb_beside(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        text = file.read(_SUMMARY_BYTES).decode("utf-8", "replace")
        keys = (key for each in FRAMEWORKS for key in each.logs.step_keys)
        is_alone = not path.with_name(CONSOLE_COPY).is_file()
        logged = [key for key in re.findall(r'"([^"_][^"]*)": ?-?[0-9]', text) if not is_evaluation(key)]
        is_unknown = any(key != "runtime" for key in logged) and framework_of_keys(logged) is UNKNOWN
        return is_alone or ('"_runtime"' in text and (is_unknown or any(f'"{key}"' in text for key in keys)))
    return False


def _lacks_only_history(folder: Path) -> bool:
    """Whether this is a run's folder. A copy often leaves the large `.wandb` out."""
    return bool(_RUN_FOLDER.fullmatch(folder.name)) and any((folder / e).is_dir() for e in ("files", "logs"))


def _names(folder: Path) -> Iterator[str]:
    """A folder's name, and then that of the one which it leads to, as `latest-run` does."""
    yield folder.name
    yield folder.resolve().name


def _is_blank(entry: os.DirEntry[str]) -> bool:
    return entry.name == CONSOLE_COPY and entry.is_file() and not entry.stat().st_size


def is_daily(path: Path) -> bool:
    """Whether a console is begun anew each midnight, as SwanLab's `console/2026-03-02.log` is."""
    return re.fullmatch(r"\d{4}-\d\d-\d\d\.log", path.name) is not None
