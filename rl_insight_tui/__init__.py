"""Find out where a distributed RL training run loses its time.

The public interface is the command line, its JSON, and the names in `__all__`.
Every subpackage is private and may change in any release.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["InputError", "Run", "__version__", "load"]

if TYPE_CHECKING:
    from rl_insight_tui._api import Run, load
    from rl_insight_tui.base.problems import InputError
else:

    def __getattr__(name):
        """polars is imported on first use, since `--help` and every worker import this package too."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from rl_insight_tui import _api

        return getattr(_api, name)

    def __dir__():
        return sorted({*globals(), *__all__})
