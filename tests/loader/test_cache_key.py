"""An edit to any code that writes shards outdates them."""

import shutil
from pathlib import Path

import pytest

import rl_insight_tui
from rl_insight_tui.loader.cache import folder


@pytest.mark.parametrize(
    "name", ["formats/torch/kineto.py", "frameworks/verl/paths.py", "loader/workers/capture_writer.py"]
)
def test_an_edit_in_a_subpackage_changes_the_key(tmp_path, monkeypatch, name):
    source = Path(rl_insight_tui.__file__).parent
    copy = shutil.copytree(source, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(folder, "__file__", str(copy / "loader/cache/folder.py"))
    before = folder._code_version.__wrapped__()
    (copy / name).write_text((copy / name).read_text() + "# edited\n")
    assert folder._code_version.__wrapped__() != before
