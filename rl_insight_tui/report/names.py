"""The one name that a phase has on a screen, and short forms of kernels' and Python frames' names."""

import re
from functools import lru_cache

from rl_insight_tui.analysis.series.account import plain_name
from rl_insight_tui.base.grouping import grouped
from rl_insight_tui.base.memo import memoize, regex
from rl_insight_tui.formats.event_names import function_name
from rl_insight_tui.frameworks.phases import SHORT_NAMES
from rl_insight_tui.store.run import Run

_MAX_CHARACTERS = 2000
_IDENTIFIER = regex(r"[A-Za-z_]\w*")
_PYTHON_FRAME = regex(r"(?:.*/)?([^/]+)\(\d+\): (.+)")
_BUILT_IN = regex(r"<built-in (?:method|function) (\w+)")
# A launcher such as `elementwise_kernel` says nothing without the function that it is given.
_LAUNCHER = regex(r"elementwise|^reduce_kernel|^multi_tensor_apply|^(?:device_kernel|Kernel2?)$")
_TELLING = regex(r"Functor|Ops$|_kernel|^launch_|^cutlass_|Gemm|Flash")
_GENERIC = regex(r"^(?:[AB]?Unary|Binary)Functor$|^gpu_|^func_wrapper|^TensorList")
_DECORATED = regex(r"([#*=~-]+) +(.*?\w.*?)(?: +[#*=~-]+)?|([#*=~-]{2,})(\w.*?)[#*=~-]{2,}")
_QUALIFIER = regex(r"^[\w.]+(?:::|\.(?=\w{5}))")  # `aten::` or `SingleAgentEnvRunner.`
_DETAIL = regex(r"(?<=\w{3}) ?[#(\[].*")  # `#SGD.step` or ` (fp16)`
_UNMISTAKABLE = {phase: short for phase, short in SHORT_NAMES.items() if "_" in phase}
_WRAPPER = "_WrappedExecutable"  # Ray Train's class around an RLlib learner, whose name no user knows


def undecorated(name: str) -> str:
    """Returns a name without its decoration: `## forward ##` becomes `forward`."""
    match = _DECORATED.fullmatch(name[:_MAX_CHARACTERS])
    return match[2] or match[4] if match else name


@lru_cache(maxsize=4096)
def short_event_name(name: str) -> str:
    """Shortens an event's name: `void at::native::fill_kernel<float>(int)` becomes `fill_kernel`."""
    name = undecorated(name).replace(f"{_WRAPPER}.", "Learner.")
    text = name[:_MAX_CHARACTERS]
    if frame := _PYTHON_FRAME.fullmatch(text):
        return f"{frame[2]} ({frame[1]})"
    if built_in := _BUILT_IN.match(text):
        return built_in[1]
    is_function = text.startswith(("void ", "_Z")) or ("::" in text and ("<" in text or text.endswith(")")))
    if not is_function and not re.fullmatch(r"\w+\(.*[*,:<].*\)", text):
        return name
    text = text.replace("(anonymous namespace)::", "")
    function = re.split(r"::| ", function_name(text).strip().removesuffix(" const").rstrip())[-1]
    if _LAUNCHER.search(function):
        inner = _IDENTIFIER.findall(text.partition("<")[2])
        for word in inner:
            if _TELLING.search(word) and not _GENERIC.search(word):
                return f"{word} ({function})"
    return function or name


def short_name(phase: str) -> str:
    return SHORT_NAMES.get(phase) or undecorated(phase)


@memoize
def _other_names(run: Run) -> dict[str, str]:
    """Returns the short name for each other name by which a sentence may speak of one of the run's phases."""
    phases = {phase: {phase} for phase in run.phases if phase in SHORT_NAMES}
    if log := run.log:
        for phase, timers in grouped(log.timers.timers, lambda timer: timer.phase).items():
            # Where several timers make up a phase, each is a thing of its own.
            if phase and phase in run.phases and len(timers) == 1:
                plain = plain_name(log, phase)
                for name in (timers[0].name, plain, plain[0].upper() + plain[1:]):
                    phases.setdefault(name, set()).add(phase)
    names = {name: short_name(*own) for name, own in phases.items() if len(own) == 1}
    return {name: short for name, short in names.items() if name.lower() != short.lower()}


def with_short_names(run: Run | None, sentence: str) -> str:
    """Returns a verdict or a finding with each phase named as the charts and lanes name it.

    A name stays as it is inside a key, a path or a command, and where it is a pool's or a common noun.
    With no run, only the names that can be nothing but a phase's are shortened.
    """
    if not (names := _other_names(run) if run else _UNMISTAKABLE):
        return sentence
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"`[^`]*`|(?<![\w./=-])(?<!\ba )(?<!\bthe )(?:{either})(?![\w/=-]|\.\w| pool| GPUs| engine)"
    return re.sub(pattern, lambda found: names.get(found[0], found[0]), sentence)


def shorter_forms(name: str) -> tuple[str, str, str]:
    """Returns a name as it is, without its details, and without its qualifier too."""
    plain = undecorated(name)[:_MAX_CHARACTERS]
    brief = _DETAIL.sub("", plain)
    return plain, brief, _QUALIFIER.sub("", brief)


def cut_short(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 1]}…"
