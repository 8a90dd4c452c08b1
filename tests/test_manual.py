"""The manual's commands run, and its links lead somewhere."""

import io
import re
import shlex
import sys
from pathlib import Path

import pytest

from rl_insight_tui.cli.main import build_parser
from tests.traces import SAMPLES

ROOT = SAMPLES.parent
PAGES = [ROOT / "README.md", SAMPLES / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
LOG = SAMPLES / "verl_log/train.log"
# The samples that stand in for the reader's own files.
STAND_INS = {
    r"(outputs|before|after)/profile": SAMPLES / "verl_gpu/profile",
    r"sweep": SAMPLES / "pairs",
    r"outputs/gmm_dump": SAMPLES / "moe_experts",
    r"\w+\.log": LOG,
    r"wandb/latest-run": SAMPLES / "verl_wandb",
    r"tensorboard_log/\w+": SAMPLES / "slime_tensorboard",
    r"timeline\.json": SAMPLES / "ray_ppo/timeline.json",
    r"~/ray_results.*|TRIAL": next((SAMPLES / "ray_ppo").rglob("result.json")).parent,
}


def commands():
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            for text in re.findall(r"(?:^|\| |&& \.venv/bin/)rl-insight-tui (.*)", block, re.MULTILINE):
                yield pytest.param(re.split(r" [|>] ", text)[0], id=f"{page.name}: {text[:50]}")


def with_sample(word):
    key, equals, value = word.rpartition("=")
    if value.startswith("sample_traces"):
        return str(ROOT / value)
    return next(
        (f"{key}{equals}{path}" for name, path in STAND_INS.items() if re.fullmatch(name, value)), word
    )


@pytest.mark.parametrize("command", list(commands()))
def test_a_command_runs(cli, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(LOG.read_bytes())))
    words = [with_sample(word) for word in shlex.split(command, comments=True)]
    if "--ray" in words or "--follow" in words:  # one needs a cluster and the other never ends
        parsers = build_parser()[1]
        args = parsers[words.pop(0) if words[0] in parsers else "open"].parse_intermixed_args(words)
        assert args.ray or args.follow
    else:
        assert cli(*words).status == 0, cli.err
        assert cli.out or any(tmp_path.iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        path = Path(page.parent, target or page.name)
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
