"""Find out where a distributed RL training run loses its time.

The public interface is the command line, its JSON, and the names in `__all__`.
Every subpackage is private and may change in any release.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
