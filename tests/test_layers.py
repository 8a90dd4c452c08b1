"""The layers of docs/architecture.md, as pyproject.toml declares them for import-linter."""

import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
from importlinter.cli import lint_imports

ROOT = Path(__file__).parents[1]


def test_imports_follow_the_layers():
    assert lint_imports(str(ROOT / "pyproject.toml"), no_cache=True) == 0


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("rl_insight_tui", cache_dir=None)
    modules = {name for name in graph.modules if name.count(".") and not name.endswith("._api")}
    imported = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(TopologicalSorter(imported).static_order()) == modules


def test_a_worker_starts_without_the_heavy_libraries():
    code = "import sys, rl_insight_tui.loader.workers.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "numpy" in loaded and not {"polars", "rich", "textual"} & set(loaded)
