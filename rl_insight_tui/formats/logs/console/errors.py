"""A console's errors, signals and exits. Processes interleave their lines, so each is followed apart."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import polars as pl

from rl_insight_tui.base.intervals import ints
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.privacy import code_name
from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.logs.console import error_forms as forms
from rl_insight_tui.formats.logs.console.clock import Clock
from rl_insight_tui.formats.logs.console.line_kind import LineKind
from rl_insight_tui.formats.model import Attachment
from rl_insight_tui.frameworks.calls import CALLS_PATTERN, phase_of_call
from rl_insight_tui.frameworks.signs import SIGNS, Kind, Sign, Signs

_MAX_ROWS, _FIRST_SIGNS, _LAST_SIGNS = 120_000, 500, 20_000
_CHARACTERS = 900  # No form lies further into a line, but for what a progress bar has put before it.
_REACH_LINES = 200  # An error follows its last frame within this, however many others write between them.
_MESSAGE_LINES = 10  # Another error within this is still part of the message of the one before.
_HEADER, _CHAIN = (
    r"Traceback \(most recent call",
    "During handling of the above|was the direct cause of|Original Traceback",
)
_DETAILS = r"what\(\): |Memory on the node|HYDRA_FULL_ERROR|Exception ignored|Error in atexit"
_ENGINE = (
    "(?:Scheduler|Controller|Manager) hit an exception|EngineCore (?:encountered a fatal|failed to start)"
)
_ENGINE += "|WorkerProc (?:hit an exception|failed to start)"
_PATTERN = (
    rf'{_HEADER}|", line [0-9]+|ray::|Error: |Exception: |KeyboardInterrupt|{_CHAIN}|{_DETAILS}|{_ENGINE}'
    rf"|local_rank: |exitcode  : |closing signal SIG|{forms.ALONE}"
)
# Docker, Ray, torch, torchrun's --tee, mpirun, srun's --label and vLLM each put their own before a line.
_PREFIX = (
    r"^(?:\d{4}-\d\d-\d\dT[\d:.]+Z )?"
    r"(?:\([\w.<> -]{0,80}pid=\d+[^)]{0,80}\) ?|\(raylet[^)]*\) |\[(?:rank|default)\d+\]: ?"
    r"|\[\d+,\d+\]<std\w+>:| {0,4}\d{1,5}: "
    r"|(?:ERROR|WARNING|INFO|CRITICAL) \d\d-\d\d \d\d:\d\d:\d\d\S* \[?[\w./]+:\d+\] ?)*"
)
_FOLDED = r" ?\[repeated \d+x across cluster\].*"
_FRAME = regex(r'(.{0,200}?)  File "([^"]+)", line (\d+)(?:, in ([\w<>.]{1,100}))?\s*$')
_ERROR = regex(r"((?:[A-Za-z_]\w*\.)*(_?[A-Z]\w{0,60}[a-z]\w{0,20}))(?:\(\w+\))?(?::|\s*$)")
_PLAIN_ERROR = regex(r"Error|Exception|Interrupt|Timeout")
_RAY_CALL = regex(r"ray::(?:\w+\.)?(\w{1,100})\(\) \(pid=(\d{1,10})")
_RAY_CAUSE = regex(r"RayTaskError\((\w{1,80})\)")
_RAISE = regex(r"^ {4,}raise (?:\w+\.)*([A-Z]\w{0,60}(?:Error|Exception))\b")
_CALLED = regex(r"(\w{1,100})(?:\.remote)?\(")
_MEMBER = regex(r"rank +: (\d{1,7}) \(local_rank: \d")
_PID = regex(r"\(pid: (\d{1,10})\)|Worker PID: (\d{1,10})")
_CLOSED = regex(r"Sending process (\d{1,10}) closing signal")
_GROUP_RANK = regex(r"\[Rank (\d{1,7})\]")
_LIBRARY = regex(r"(?:site|dist)-packages[/\\]|/lib/python3|^<frozen|\.pyx$")
# Code that a model wrote is run from a string or a temporary file.
_SNIPPET = regex(r"^<(?:string|stdin|ipython|code|exec)|/tmp\w{6,}(?:\.py|/)|sandbox|(?:^|/)solution\.py")
_OF_A_JOB = regex(r"torch|verl|slime|vllm|sglang|deepspeed|megatron|/ray/|/trl/|baselines|gymnasium")
_NEVER_A_WORKERS = ("shell", "exit", "cgroup_memory", "import", "arguments")
_REPEATED = regex(r"^(\w+?)\1+$")
_DIGITS = regex(r"\d")
_IS_HEADER, _IS_CHAIN, _IS_ENGINE = map(re.compile, (_HEADER, _CHAIN, _ENGINE))


class _Line(NamedTuple):
    offset: int
    line: int
    pid: int | None  # Ray and vLLM name the process.
    rank: int | None
    label: str | None  # This is srun's or torchrun's name for the writer.
    is_folded: bool
    body: str


def _parse(lines: pl.DataFrame) -> pl.DataFrame:
    text = pl.col("text").str.replace(r"^.*(?:it/s|s/it)[^\]]*\](.)", "$1").str.head(_CHARACTERS)
    prefix, body = pl.col("text").str.extract(_PREFIX, 0), pl.col("body")
    return (
        lines.lazy()
        .with_columns(text, is_folded=pl.col("text").str.contains("x across cluster]", literal=True))
        .with_columns(prefix=prefix)
        .select(
            "offset",
            "line",
            pl.col("prefix").str.extract(r".*pid=(\d{1,10})").cast(pl.Int64).alias("pid"),
            pl.col("text").str.extract(r"\[rank(\d{1,7})\]:").cast(pl.Int64).alias("rank"),
            pl.col("prefix").str.extract(r"^ *\d+: |\[default\d+\]|\[\d+,\d+\]", 0).alias("label"),
            "is_folded",
            pl.col("text").str.strip_prefix(pl.col("prefix")).str.replace(_FOLDED, "").alias("body"),
        )
        .filter(~body.str.contains(r"^[\s^~]*$"))
        # Of a frame's source line, only a call that names a phase, or a `raise`, is of use.
        .filter(~body.str.starts_with("    ") | body.str.contains(f"{CALLS_PATTERN}|{_PATTERN}|  raise "))
        .collect(optimizations=pl.QueryOptFlags.none())
    )


class _Trace(msgspec.Struct):
    """One writer's traceback, with those that are chained to it."""

    line: int = 0  # This is the last that belongs to it so far.
    shape: str = ""  # An unknown prefix of its frames looks like this, with zeros for digits.
    is_new: bool = True  # The next frame is the outermost.
    is_open: bool = True
    is_fatal: bool = False
    is_ignored: bool = False
    call: str = ""
    pid: int | None = None
    function: str = ""
    own_function: str = ""  # This is the innermost outside any library.
    place: str = ""  # It is that function's.
    phase: str | None = None
    sign: Sign | None = None
    # Ray names the cause before its frames, which it may then fold away.
    expected: tuple[_Line, str] | None = None
    # The latest frame raises this. A tool that wraps stderr, as SwanLab does, may lose the error's own line.
    raises: tuple[_Line, str] | None = None


class _Reader(msgspec.Struct):
    signs: list[Sign] = []
    traces: dict[object, _Trace] = {}
    ranks: dict[int, int] = {}  # They go by process.
    member: int | None = None  # torchrun's summary is describing this rank.
    closed: set[int] = set()  # torchrun itself has ended these processes.
    is_of_a_job: bool = False

    def read(self, at: _Line) -> None:
        writer, body = (at.pid, at.rank, at.label), at.body
        trace = self.traces.get(writer)
        if trace and at.line - trace.line > _REACH_LINES:
            trace = None
        if at.rank is not None and at.pid:
            self.ranks[at.pid] = at.rank
        if frame := _FRAME.match(body):
            trace = trace if trace and trace.is_open else self._begin(writer)
            self._frame(trace, at, *frame.groups())
        elif call := _RAY_CALL.search(body):
            trace = trace if trace and trace.is_open else self._begin(writer)
            trace.call, trace.pid, trace.is_new, trace.line = call[1], int(call[2]), False, at.line
            trace.phase = trace.phase or phase_of_call(call[1])
            trace.function = trace.own_function = trace.place = ""  # The frames so far were its caller's.
            trace.is_fatal |= at.pid is None or "Unhandled error" in body
            if cause := _RAY_CAUSE.search(body):
                trace.expected = at, cause[1]
        elif _IS_CHAIN.search(body):
            if trace:
                trace.is_open, trace.is_new, trace.line = True, True, at.line
        elif _IS_HEADER.search(body) or _IS_ENGINE.search(body) or "Exception ignored" in body:
            is_announced = trace and trace.is_open and trace.is_new and at.line - trace.line < _REACH_LINES
            trace = trace if trace and is_announced else self._begin(writer)
            trace.line = at.line
            trace.is_ignored |= "Exception ignored" in body
            # rich draws an uncaught exception in a box, whose frames are not read.
            trace.is_fatal |= bool(_IS_ENGINE.search(body)) or ("─" in body and at.pid is None)
        elif "Error in atexit" in body:
            self._begin(writer).is_ignored = True
            self.traces[writer].line = at.line
        elif not (trace and trace.is_open and self._in_trace(trace, at)):
            self._outside(at, trace)

    def _begin(self, writer: object) -> _Trace:
        if old := self.traces.get(writer):
            self._close(old)
        self.traces[writer] = _Trace()
        return self.traces[writer]

    def _close(self, trace: _Trace) -> None:
        if not trace.sign and (
            named := trace.expected or (trace.is_fatal and trace.is_open and trace.raises)
        ):
            self._raised(trace, named[0], named[1], named[1])

    def _frame(
        self, trace: _Trace, at: _Line, prefix: str, path: str, line: str, function: str | None
    ) -> None:
        if trace.is_new:
            is_main = function == "_run_module_as_main" or (
                function == "<module>" and not _LIBRARY.search(path)
            )
            trace.is_ignored |= function == "<module>" and bool(_SNIPPET.search(path))
            # What a Ray worker prints about a main module is some other program's.
            trace.is_ignored |= is_main and at.pid is not None and "default_worker" not in path
            trace.is_fatal |= is_main and at.pid is None
            # A main module that does not parse has no header and no function.
            trace.is_fatal |= (
                function is None and not trace.line and at.pid is None and not _SNIPPET.search(path)
            )
            trace.is_fatal |= (function or "").endswith("task_execution_handler")  # A Ray worker dies of it.
        trace.is_ignored |= function == "_run_finalizers"  # It only tidies up after a process has ended.
        if function == "spawn_main":  # This is how multiprocessing begins, in a module with no file.
            trace.is_ignored = False
        trace.is_new, trace.line, trace.shape = False, at.line, _DIGITS.sub("0", prefix)
        trace.raises = None
        trace.is_ignored |= "│" in prefix  # A table of completions quotes it.
        self.is_of_a_job = self.is_of_a_job or bool(_OF_A_JOB.search(path))
        if function and not function.startswith("<"):
            trace.function, trace.phase = function, trace.phase or phase_of_call(function)
            if not _LIBRARY.search(path):
                trace.own_function, trace.place = function, f"{code_name(path)}:{line[:9]}"

    def _in_trace(self, trace: _Trace, at: _Line) -> bool:
        """Takes a line of source or the error that ends a traceback, and says whether this was one."""
        body = at.body
        if trace.shape and _DIGITS.sub("0", body[: len(trace.shape)]) == trace.shape:
            body = body[len(trace.shape) :]
        if body.startswith("    ") and not trace.is_new:
            if not trace.phase:
                trace.phase = next(filter(None, map(phase_of_call, _CALLED.findall(body))), None)
            if raised := _RAISE.match(body):
                trace.raises = at, raised[1]
            return True
        error = _ERROR.match(body)
        if not error or not (
            _PLAIN_ERROR.search(error[2]) or (at.line - trace.line <= 3 and not trace.is_new)
        ):
            return False
        self._raised(trace, at, error[2], body)
        return True

    def _raised(self, trace: _Trace, at: _Line, name: str, message: str) -> None:
        trace.is_open, trace.line = False, at.line
        if trace.is_ignored or name == "SystemExit" or forms.HARMLESS.search(message):
            return
        name = _REPEATED.sub(r"\1", name)  # Ranks that write at once may put a word twice.
        sign = _sign(at, forms.form_of_error(message), name, message)
        sign.function, sign.call, sign.phase = trace.own_function or trace.function, trace.call, trace.phase
        sign.place = "" if sign.form else trace.place  # A known fault is seldom that line's.
        if sign.kind is not Kind.ECHO:  # A dead actor is not the one that reports it.
            sign.pid = trace.pid or sign.pid
        earlier = trace.sign
        if earlier and _weight(earlier) > _weight(sign):
            sign = earlier
        else:
            # A chain is one sign. The one that it replaces is nearly always among the last.
            recent = range(len(self.signs) - 1, max(len(self.signs) - _REACH_LINES, 0) - 1, -1)
            if (index := next((each for each in recent if self.signs[each] is earlier), None)) is not None:
                del self.signs[index]
            self.signs.append(sign)
        sign.is_fatal |= trace.is_fatal
        is_ray = bool(trace.call) or message.startswith("ray.exceptions")
        sign.is_final |= is_ray and at.pid is None and at.rank is None
        trace.sign = sign

    def _outside(self, at: _Line, trace: _Trace | None) -> None:
        body, last = at.body, self.signs[-1] if self.signs else None
        if member := _MEMBER.search(body):
            self.member = int(member[1])
        elif self.member is not None and body.lstrip().startswith("exitcode"):
            sign = _exit(at, body)
            sign.rank, sign.form, self.member = self.member, "member", None
            sign.kind = Kind.EXIT if sign.pid in self.closed else sign.kind
            self.ranks |= {sign.pid: sign.rank} if sign.pid else {}
            self.signs.append(sign)
        elif closed := _CLOSED.search(body):
            self.closed.add(int(closed[1]))
        elif "HYDRA_FULL_ERROR" in body:  # Hydra cuts the outer frames from what ends its program.
            if trace and trace.sign:
                trace.sign.is_fatal = trace.sign.is_final = True
        elif "Memory on the node" in body and last and last.kind is Kind.HOST_OOM:
            last.figures = dict(forms.figures_in(body))
        elif "what(): " in body and last and last.form == "abort":
            message = body.partition("what(): ")[2].lstrip()
            if form := forms.form_of_error(message):
                last.form, last.figures = form.name, dict(forms.figures_in(message))
                last.kind = last.kind if form.kind is Kind.EXCEPTION else form.kind
        elif form := forms.form_of_line(body):
            if at.pid and (form.is_final or form.name in _NEVER_A_WORKERS):
                return  # No scheduler or shell of the job speaks through a worker, so it is a tool's output.
            sign = _exit(at, body) if form.kind is Kind.EXIT else _sign(at, form, "", body)
            sign.is_fatal = True
            self.signs.append(sign)
        elif (error := _ERROR.match(body)) and _PLAIN_ERROR.search(error[2]):
            form = forms.form_of_error(body)
            if trace and not trace.is_open and not form and at.line - trace.line > _MESSAGE_LINES:
                # An error that was never raised has no frames, so a chain may begin with this line.
                del self.traces[at.pid, at.rank, at.label]
            # Ray has folded its frames away, or another writer took them for its own.
            if form and form.kind is not Kind.EXCEPTION:
                sign = _sign(at, form, error[2], body)
                if sign.figures or at.is_folded or not at.pid:  # A response may name an error too.
                    self.signs.append(sign)

    def finished(self) -> list[Sign]:
        for trace in self.traces.values():
            self._close(trace)
        for sign in self.signs:
            if sign.rank is None and sign.pid:
                sign.rank = self.ranks.get(sign.pid)
        signs = sorted(self.signs, key=lambda sign: sign.offset)
        # A program that caught Ctrl-C may go on, so its own word counts only as the last.
        return [each for each in signs if each.name or each.form != "interrupt" or each is signs[-1]]


def _weight(sign: Sign) -> int:
    """Of the errors in a chain, one that we know says most, and an echo least."""
    return 0 if sign.kind in (Kind.ECHO, Kind.EXIT) else 2 if sign.form else 1


def _sign(at: _Line, form: forms.Form | None, name: str, text: str) -> Sign:
    sign = Sign(form.kind if form else Kind.EXCEPTION, name=name, line=at.line, offset=at.offset)
    sign.rank, sign.pid, sign.is_folded, sign.is_relayed = at.rank, at.pid, at.is_folded, at.pid is not None
    if not form:
        return sign
    sign.form, sign.is_final, sign.figures = form.name, form.is_final, dict(forms.figures_in(text))
    if form.kind is Kind.TIMEOUT:
        sign.name = forms.collective_in(text)
        if rank := _GROUP_RANK.search(text):  # It counts within a group, so it is no global rank.
            sign.figures["group_rank"] = int(rank[1])
    elif form.name in ("signal", "shell", "abort"):
        sign.name = "SIGABRT" if form.name == "abort" else forms.signal_in(text)
        sign.kind = _kind_of_signal(sign.name)
        if sign.name == "SIGTERM" and at.pid is None and at.rank is None:  # Ray's driver says so.
            sign.kind, sign.form = Kind.CANCELLED, "terminated"
    elif form.name == "worker_dead" and (pid := _PID.search(text)):
        sign.pid = int(pid[pid.lastindex or 0])
    return sign


def _kind_of_signal(name: str | None) -> Kind:
    if name in (None, "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"):  # A launcher ends the other ranks so.
        return Kind.EXIT
    return Kind.KILLED if name == "SIGKILL" else Kind.CRASH


def _exit(at: _Line, text: str) -> Sign:
    figures = dict(forms.figures_in(text))
    signal, pid = forms.signal_of(figures.get("code", 1)), _PID.search(text)
    sign = Sign(_kind_of_signal(signal), "exit", signal or "", at.line, at.offset, figures=figures)
    sign.pid, sign.is_fatal = int(pid[pid.lastindex or 0]) if pid else None, True
    return sign


def _finish(rows: pl.DataFrame, clock: Clock, problems: ProblemLog) -> Iterator[Attachment]:
    reader = _Reader()
    for row in rows.iter_rows():
        reader.read(_Line(*row))
    if not (signs := reader.finished()):
        return
    if len(signs) > _FIRST_SIGNS + _LAST_SIGNS:
        signs = signs[:_FIRST_SIGNS] + signs[-_LAST_SIGNS:]
    offsets = ints([each.offset for each in signs])
    for sign, time_s, next_s in zip(signs, clock.before_s(offsets), clock.after_s(offsets), strict=True):
        sign.time_s, sign.next_s = float(time_s), float(next_s)
    is_of_a_job = reader.is_of_a_job or any(
        sign.rank is not None or sign.pid or sign.kind in (Kind.DEVICE_OOM, Kind.TIMEOUT) for sign in signs
    )
    yield Attachment(SIGNS, Signs(signs, is_of_a_job))


ERRORS = LineKind(
    pattern=_PATTERN, after=3, timed=True, parse=_parse, finish=_finish, max_rows=_MAX_ROWS, makes_log=True
)
