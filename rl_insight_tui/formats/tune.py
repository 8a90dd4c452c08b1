"""Ray Tune's files of one trial: result.json, progress.csv and params.json."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rl_insight_tui.base.problems import InputError, ProblemLog
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.formats.streams import read_pieces

_RESULT = re.compile(rb'\s*\{.*"time_this_iter_s": ?\d')
_PARAMS = re.compile(rb'"(?:rollout_fragment_length|num_env_runners|num_workers|train_batch_size)":')


def _matches(path: Path, head: bytes) -> bool:
    return bool(_RESULT.match(head) or (path.name.startswith("params") and _PARAMS.search(head)))


def _parameters(row: dict[str, Any]) -> Iterator[tuple[str, int]]:
    for module, own in (row.get("learners") or {}).items():
        if isinstance(count := own.get("num_trainable_parameters"), int | float) and count >= 0:
            yield module, int(count)


def _read(path: Path, problems: ProblemLog) -> Reading:
    text = b"".join(read_pieces(path))
    try:
        row = json.loads(text.partition(b"\n")[0]) if _RESULT.match(text) else {"config": json.loads(text)}
    except ValueError as error:
        raise InputError("bad_json", f"not valid JSON ({error})") from error
    yield Attachment("tune_config", {"config": row.get("config", {}), "parameters": dict(_parameters(row))})


FORMAT = Format("tune", _matches, _read)
