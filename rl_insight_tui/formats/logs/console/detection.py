"""Which files are read as a console, and why one was of no use."""

from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.io.streams import contains
from rl_insight_tui.formats.logs.console.steps import CONSOLES
from rl_insight_tui.formats.logs.folders import CONSOLE_COPY, wandb_beside
from rl_insight_tui.formats.model import FOREIGN

NAME = "verl-log"  # of the reader. A log's format is that of its framework's lines
NO_STEP_YET = "a training log in which no step has finished, so it has no times yet"
NO_TIMES = (
    "its steps have neither a timer nor a clock; give the run's wandb or TensorBoard folder, "
    "or its stderr, which has the progress bar"
)
_TIMER_MARK = regex(b"|".join(style.mark.pattern for _, style in CONSOLES))
_JSON_MARK = regex(b"|".join(style.json_mark.pattern for _, style in CONSOLES if style.json_mark))
_JSON_START = regex(rb'(?:.*\n){0,5}?\s*\{\s*(?:"step"\s*:\s*"?\d[^{]*)?"data"\s*:\s*\{')
_JSON_SEARCHED_BYTES = 16_000_000  # A file logger writes nothing but steps, so its first timer comes early.
_BINARY = regex(rb"[\x00-\x07\x0e-\x1a]")
# Data sets, responses and source code may be vast, and may quote any line of a log.
_NO_CONSOLE = regex(
    r"\.(?:jsonl?|[ct]sv|ya?ml|toml|xml|html?|svg|md|rst|py|ipynb|sh|js|c|cpp|cu|h|patch|diff|lock"
    r"|bin|pth?|npy|safetensors|db|sqlite)(?:\.gz|\.zst)?$"
)


def is_wandb_copy(path: Path) -> bool:
    return path.name == CONSOLE_COPY and wandb_beside(path) is not None


def _is_text(head: bytes) -> bool:
    """A log that was truncated under its writer, as by logrotate's `copytruncate`, begins with zeros."""
    return len(_BINARY.findall(head.lstrip(b"\0")[:1024])) < 10


def shows_timers(path: Path, head: bytes) -> bool:
    if is_wandb_copy(path):  # even with no step, since it is part of a run
        return True
    if _JSON_START.match(head):
        return contains(path, _JSON_MARK, _JSON_SEARCHED_BYTES)
    return _is_text(head) and _TIMER_MARK.search(head) is not None


def may_be_console(path: Path, head: bytes) -> bool:
    return _is_text(head) and not _NO_CONSOLE.search(path.name)


def why_no_log(head: bytes) -> str:
    """The cause for which a file that no format takes is refused."""
    if not _is_text(head) or head.lstrip().startswith((b"{", b'["', b"[{", b"[\n")):
        return FOREIGN
    return (
        f"{FOREIGN}, nor a console whose steps have timers, timestamps or a progress bar; "
        "give the run's wandb or TensorBoard folder"
    )
