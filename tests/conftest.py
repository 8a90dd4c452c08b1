import gc
import json
import math
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rl_insight_tui.cli.main import main
from rl_insight_tui.loader.cache import folder as cache
from rl_insight_tui.loader.workers import backend

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """As the program does. Otherwise every full collection walks all that was imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One for all of xdist's processes, so that a sample is indexed once."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"
    shared.mkdir(exist_ok=True)
    # It grows to thousands of shards, which each load would list to see whether any must go.
    entries = cache.entries
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "entries", lambda folder: [] if folder == shared else entries(folder))
        yield shared


@pytest.fixture(autouse=True)
def few_workers(request, monkeypatch):
    """A worker takes longer to start than most tests do. They start for `--jobs`, or a test with the mark."""
    if not request.node.get_closest_marker("workers") and request.path.parent.name != "loader":
        monkeypatch.setattr(backend, "_IN_PROCESS_BYTES", math.inf)
        monkeypatch.setattr(backend, "_may_abort", lambda found: False)


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, shared_cache):
    """No test touches the user's cache or config, or depends on their terminal."""
    monkeypatch.setenv("RL_INSIGHT_TUI_CACHE", str(shared_cache))
    monkeypatch.setenv("RL_INSIGHT_TUI_CONFIG", str(shared_cache / "no-config.toml"))
    monkeypatch.setenv("COLORTERM", "truecolor")
    for name in ("COLUMNS", "NO_COLOR", "COLORFGBG", "FORCE_COLOR", "RL_INSIGHT_TUI_CACHE_GB"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cache_folder(monkeypatch, tmp_path_factory):
    """An empty cache for this test alone."""
    folder = tmp_path_factory.mktemp("own-cache") / "cache"
    monkeypatch.setenv("RL_INSIGHT_TUI_CACHE", str(folder))
    return folder


@pytest.fixture
def corpus():
    folder = os.environ.get("RL_INSIGHT_TUI_CORPUS")
    if not folder:
        pytest.skip("RL_INSIGHT_TUI_CORPUS does not name a folder of public traces")
    return Path(folder)


class Cli:
    """Runs a command in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *args):
        try:
            self.status = main([str(arg) for arg in args])
        except SystemExit as ending:
            self.status = ending.code
        self.out, self.err = self._capsys.readouterr()
        return self

    def json(self, *args):
        assert self(*args, "--json").status == 0, self.err
        return json.loads(self.out)

    def rows(self, *args):
        return self.json(*args)["rows"]


@pytest.fixture
def cli(capsys):
    return Cli(capsys)
