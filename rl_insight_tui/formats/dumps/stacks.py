"""Python stacks, as `py-spy dump` writes them in text or JSON, and as `faulthandler` does.

A file may hold many processes, and several looks at each. The same lines are read inside a console.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import code_name
from rl_insight_tui.base.problems import InputError, ProblemLog, Severity
from rl_insight_tui.formats.dumps.model import MAX_FRAMES, STACKS, Frame, Stack, frame, rank_in
from rl_insight_tui.formats.io import text
from rl_insight_tui.formats.model import Attachment, Format, Reading
from rl_insight_tui.frameworks.series import ROWS, LoggedRows, Series

NAME = "python-stacks"
MAX_BYTES, _MAX_LINE = 64_000_000, 2000
_FIRST_LINES = 4
_RAY_CALLERS = ("tracing_helper.py", "function_manager.py", "async_compat.py")
_COLOUR = regex(r"\x1b\[[0-9;]*m")
# Ray, torchrun's --tee, torch's own hook and `srun --label` put these before a line.
_PREFIX = regex(r"(?:\((\w+) pid=[0-9]+[^()]*\) ?|\[[a-z_]+[0-9]+\]: ?| *([0-9]{1,6}): )*")
_PROCESS = regex(r"Process ([0-9]{1,10}): (?:ray::(\w+))?")
_SPY_THREAD = regex(r'Thread (?:0x[0-9A-Fa-f]+|[0-9]+) \((idle|active)[+a-z]*\)(?:: "(.*)")?$')
_SPY_FRAME = regex(r" {3,4}(\S.*) \(([^()]+?)(?::([0-9]{1,9}))?\)$")
_THREAD = regex(r"(?:(?:Current t|T)hread (0x[0-9a-f]+)(?: \[.*\])?|Stack) \(most recent call first\):$")
_FRAME = regex(r' {1,2}File "([^"]*)", line ([0-9]{1,9}) in (\S+)$')
_START = regex(
    rb"(?m)\A(?:.*\n){0,%d}?(?:Process \S+: .*\nPython v|Thread \S+ \((?:idle|active)"
    rb"|(?:Current thread|Thread|Stack) .*\(most recent call first\):)" % _FIRST_LINES
)
_JSON_START = regex(rb'\s*\[\s*\{\s*"pid"\s*:\s*\d+\s*,\s*"thread_id"')


class _Thread(msgspec.Struct):
    name: str = ""
    is_running: bool | None = None
    frames: list[Frame] = []

    @property
    def is_main(self) -> bool:
        outermost = self.frames[-1]
        return self.name == "MainThread" or not (self.name or outermost.file == "threading.py")

    @property
    def runs_a_method(self) -> bool:
        files = {each.file for each in self.frames}
        is_of_ray = self.name.startswith("AsyncIO") or not files.isdisjoint(_RAY_CALLERS)
        return is_of_ray and not all(each.is_library for each in self.frames)


class _Look(msgspec.Struct):
    stack: Stack
    threads: list[_Thread] = []
    is_left_out: bool = False  # It shows a crash, or a rank's child such as a data loader's worker.

    def finished(self) -> Iterator[Stack]:
        """Yields the stack of the thread that calls other ranks, as autograd's may, or of the main one."""
        threads = [each for each in self.threads if each.frames]
        calling = [each for each in threads if any(own.wait == "peers" for own in each.frames)]
        main = [each for each in threads if each.is_main]
        if not threads or self.is_left_out:
            return
        chosen = next((each for each in main if each in calling), None) or (calling or main or threads)[-1]
        if not calling and chosen.frames[0].function == "main_loop":
            # An async Ray actor, as verl's workers are, runs its methods in another thread.
            chosen = next((each for each in threads if each.runs_a_method), chosen)
        if not any(each.function == "_worker_loop" for each in chosen.frames):
            frames = chosen.frames[: MAX_FRAMES - 1] + chosen.frames[MAX_FRAMES - 1 :][-1:]
            yield msgspec.structs.replace(self.stack, frames=frames, is_running=chosen.is_running)


def stacks_in(lines: Iterable[tuple[int, int | None, str]]) -> list[Stack]:
    """Returns the stacks among some lines, each with its number and offset.

    Prefixes tell their writers apart.
    """
    looks, open_looks, titled_rank = list[_Look](), dict[str, _Look](), None
    for number, offset, line in lines:
        prefix = _PREFIX.match(line := line[:_MAX_LINE].rstrip())
        assert prefix
        writer, line = prefix[0], line[prefix.end() :]
        look, process, thread = open_looks.get(writer), _PROCESS.match(line), _THREAD.match(line)
        is_crash = line.startswith("Fatal Python error")
        # faulthandler writes the main thread last, so a thread after that begins another look.
        is_over = not look or any(each.frames and each.is_main for each in look.threads[-1:])
        has_no_header = (thread and is_over) or (not look and _SPY_THREAD.match(line))
        if process or is_crash or line.startswith("Timeout (") or has_no_header:
            rank = int(prefix[2]) if prefix[2] else rank_in(writer)
            name = (
                f"pid {process[1]}" if process else "".join(re.findall(r"pid=[0-9]+|\w+[0-9](?=\])", writer))
            )
            role = code_name((process and process[2]) or prefix[1] or "")
            stack = Stack([], code_name(name.replace("=", " ")), rank, role, None, number, offset)
            stack.rank = rank if titled_rank is None else titled_rank
            looks.append(look := _Look(stack, is_left_out=is_crash))
            open_looks[writer], titled_rank = look, None
        if process or not look:
            titled_rank = None if process else rank_in(line)
        elif thread:
            look.threads.append(_Thread(is_running=None))
            if not look.stack.process or look.stack.process.startswith("thread "):
                look.stack.process = f"thread {(thread[1] or '')[-12:]}"
        elif spied := _SPY_THREAD.match(line):
            look.threads.append(_Thread(spied[2] or "", spied[1] == "active"))
        elif look.threads and (own := _FRAME.match(line)):
            look.threads[-1].frames.append(frame(own[3], own[1], int(own[2])))
        elif look.threads and (own := _SPY_FRAME.match(line)):
            if own[2].endswith((".py", ">")):  # --native adds the frames of libraries.
                look.threads[-1].frames.append(frame(own[1], own[2], int(own[3] or 0)))
        elif line and not line.startswith((" ", "Python v")):
            titled_rank = rank_in(line)
    return [stack for look in looks for stack in look.finished()]


class _JsonFrame(msgspec.Struct):
    name: str
    filename: str
    line: int = 0


class _JsonThread(msgspec.Struct):
    pid: int
    frames: list[_JsonFrame]
    thread_name: str | None = None
    active: bool | None = None


def _json_stacks(data: str) -> list[Stack]:
    looks: dict[int, _Look] = {}
    try:
        threads = msgspec.json.decode(data, type=list[_JsonThread])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError("bad_dump", f"this py-spy dump is cut short or damaged ({error})") from error
    for each in threads:
        python = (own for own in each.frames if own.filename.endswith((".py", ">")))
        frames = [frame(own.name[:_MAX_LINE], own.filename[-_MAX_LINE:], own.line) for own in python]
        look = looks.setdefault(each.pid, _Look(Stack([], code_name(f"pid {each.pid}"))))
        look.threads.append(_Thread(each.thread_name or "", each.active, frames))
    return [stack for look in looks.values() for stack in look.finished()]


def _matches(path: Path, head: bytes) -> bool:
    first_lines = re.sub(_COLOUR.pattern.encode(), b"", head[:8192]).replace(b"\r\n", b"\n")
    return bool(_JSON_START.match(head) or (_START.match(first_lines) and b"Fatal Python" not in head))


def _read(path: Path, problems: ProblemLog) -> Reading:
    lines, size_bytes = [], 0
    for line in text.lines(path, lambda kind, message: problems.add(kind, message, Severity.LOSS)):
        lines.append(_COLOUR.sub("", line))
        if (size_bytes := size_bytes + len(line)) > MAX_BYTES:
            raise InputError("bad_dump", f"these stacks are over the limit of {MAX_BYTES // 10**6} MB")
    if _JSON_START.match("".join(lines[:20])[:200].encode()):
        stacks = _json_stacks("".join(lines))
    else:
        stacks = stacks_in((number, None, line) for number, line in enumerate(lines, 1))
    if not stacks:
        raise InputError("bad_dump", "this dump of stacks holds no frame of a rank, and may be cut short")
    yield Attachment(ROWS, LoggedRows(NAME, Series()))
    yield Attachment(STACKS, stacks)


FORMAT = Format(NAME, _matches, _read)
