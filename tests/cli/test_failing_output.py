"""A full disk or a closed stream gives one clear line, and never a traceback."""

import json
import shlex
import subprocess
import sys

import pytest

from tests import traces as t


@pytest.fixture
def shell(tmp_path):
    t.write_trace(tmp_path / "run/rank0.json", [t.annotation("fwd", 1, 99), t.kernel(10, 20)])
    t.write(tmp_path / "run/notes.txt", "no profile")
    program = f"{shlex.quote(sys.executable)} -m rl_insight_tui"
    return lambda line: subprocess.run(
        ["sh", "-c", f"{program} {line.replace('RUN', str(tmp_path / 'run'))}"],
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("summary RUN >&-", "standard output is closed"),
        ("summary RUN >/dev/full", "No space left"),
        ("export RUN --format html -o - >/dev/full", "No space left"),
    ],
)
def test_output_that_cannot_be_written(shell, line, cause):
    done = shell(line)
    [message] = [each for each in done.stderr.splitlines() if not each.startswith("note:")]
    assert done.returncode == 1 and cause in message


def test_notes_stay_out_of_the_json_when_stderr_is_closed(shell):
    assert json.loads(shell("summary RUN --json 2>&-").stdout)["rows"][0]["phase"] == "fwd"
