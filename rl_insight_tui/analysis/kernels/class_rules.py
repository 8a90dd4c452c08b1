"""Which class a kernel is of, by the rules in classes.toml and in the user's config."""

import re
import tomllib
from functools import cache, lru_cache
from importlib.resources import files

from rl_insight_tui.base.config import PhaseRules
from rl_insight_tui.formats.ascend.device import operator_type
from rl_insight_tui.formats.model import Kind

GEMM, OTHER = "gemm", "other"
CLASSES = (
    GEMM,
    "attention",
    "norm",
    "elementwise",
    "reduce",
    "moe",
    "optimizer",
    "sampling",
    "comm",
    "copy",
    OTHER,
)
_CLASS_OF_KIND = {Kind.COMM: "comm", Kind.COPY: "copy"}
_READ_CHARACTERS = 600  # templates run to thousands, and the telling words come first
_FUNCTION = re.compile(r"[^<(]*")


@cache
def _rules(part: str) -> PhaseRules:
    rules = tomllib.loads(files(__package__).joinpath("classes.toml").read_text("utf-8"))["rule"]
    return tuple((re.compile("|".join(rule[part])), rule["class"]) for rule in rules if part in rule)


def _first_match(rules: PhaseRules, name: str) -> str | None:
    return next((kernel_class for pattern, kernel_class in rules if pattern.search(name)), None)


@lru_cache(maxsize=2**16)
def _listed(part: str, name: str) -> str | None:
    return _first_match(_rules(part), name[:_READ_CHARACTERS].lower())


def claimed_class(name: str) -> str | None:
    """The class of everything that is launched inside this operator or range."""
    return _listed("around", name)


@lru_cache(maxsize=2**16)
def kernel_class(
    name: str, kind: Kind, own_rules: PhaseRules = (), operator: str = "", claimed: str | None = None
) -> str:
    """`operator` is the innermost that launched it, and `claimed` the `claimed_class` of any around that."""
    if found := _first_match(own_rules, name) or _CLASS_OF_KIND.get(kind) or claimed:
        return found
    name = name[:_READ_CHARACTERS].replace("(anonymous namespace)::", "").removeprefix("void ")
    return (
        _listed("kernels", operator_type(name) or "")
        or _listed("operators", operator)
        or _listed("kernels", _FUNCTION.findall(name)[0])
        or _listed("kernels", name)
        or OTHER
    )
