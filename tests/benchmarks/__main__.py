"""Runs the benchmarks of docs/reference/performance.md: `python -m tests.benchmarks --help`. Linux only."""

import argparse
import compileall
import os
import platform
import shutil
import statistics
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from isal import igzip

import rl_insight_tui
from tests.benchmarks.processes import run, side_by_side
from tests.benchmarks.terminal import Terminal
from tests.benchmarks.workloads import STAGES, Workloads

PROGRAM = Path(sys.executable).with_name("rl-insight-tui")
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
"""
SAMPLES = Path(__file__).parents[2] / "sample_traces"
FLOORS = Path(__file__).with_name("floors.py")
EXPORT = "export --format parquet --output -"
ON_ANY_RUN = (
    "info",
    "summary",
    "triage",
    "whatif --scale actor_update=0.5",
    "diff",
    EXPORT,
    "export --format html --output -",
)
ON_TRACES = (
    "gaps",
    "summary --by op",
    "summary --by class",
    "summary --by collective",
    "query SELECT COUNT(*) FROM events",
    "export --format perfetto --output -",
)
ON_DETAILS = (*(f"summary --by {by}" for by in ("gemm", "sync", "rollout", "module")), "memory", "triage")
# Its output goes to a pipe, since grep stops at the first match when it writes to /dev/null.
GREP_PATTERN = "step:[0-9]+ - |Traceback|Error|%\\|"
ON_LOGS = ("metrics --name timing_s/gen",)


class Benchmarks:
    def __init__(self, args):
        self.work, self.peers, self.repeats = args.work, args.peers, args.repeats
        self.inputs = Workloads(args.corpus, args.work / "inputs")

    def cached(self, path):
        """The command for `path`, which keeps a cache of its own."""
        return [
            "env",
            f"RL_INSIGHT_TUI_CACHE={self.work / 'caches' / path.name}",
            "RL_INSIGHT_TUI_CACHE_GB=99",
            PROGRAM,
        ]

    def forget(self, path):
        shutil.rmtree(self.work / "caches" / path.name, ignore_errors=True)

    def warm(self, path, command="summary"):
        name, *flags = command.split()
        if name == "query":
            return run([*self.cached(path), name, " ".join(flags), path])
        return run([*self.cached(path), name, *[path] * (2 if name == "diff" else 1), *flags])

    def cold(self, path, command="summary"):
        self.forget(path)
        return self.warm(path, command)

    def compare(self, contenders):
        """Against the first contender."""
        costs = side_by_side(contenders, self.repeats)
        ours = next(iter(costs.values()))
        for name, cost in costs.items():
            print(
                f"  {name}: {cost}"
                + ("" if cost is ours else f", {cost.seconds / ours.seconds:.2f}x the first")
            )

    def rl_insight(self, path):
        if not self.peers:
            return {}
        flags = [f"input.path={path}", "timeline.parser.type=torch", f"output.path={self.work / 'peer'}"]
        return {"rl-insight": partial(run, [self.peers / "bin/rl-insight-recipe", *flags])}

    def load(self):
        path = self.inputs.the_run()
        inflate = partial(run, [sys.executable, FLOORS, "inflate", path])
        self.compare(
            {
                "inflating with isal": inflate,
                "cold summary": partial(self.cold, path),
                **self.rl_insight(path),
            }
        )

    def one_file(self):
        """32 copies of the trace are the bytes of the run."""
        paths = {
            "32 files": self.inputs.the_run(),
            "one file": self.inputs.one_trace(32),
            "one line": self.inputs.one_trace(32, True),
        }
        self.compare({name: partial(self.cold, path) for name, path in paths.items()})

    def captures(self):
        path = self.inputs.small_run(40, 100, per_step_files=True)
        cached = {
            command: partial(self.warm, path, command) for command in ("summary --by op", "diff", EXPORT)
        }
        halves = [*self.cached(path), "diff", path, "--before", "steps=1-50", "--after", "steps=51-100"]
        cached["diff of its halves"] = partial(run, halves)
        cached["diff of two such runs"] = cached.pop("diff")
        self.compare({"cold summary of 4,000 captures": partial(self.cold, path), **cached})

    def stage(self):
        path = self.inputs.the_run() / STAGES[0]
        peer = (
            {"HolisticTraceAnalysis": partial(run, [self.peers / "bin/python", "-c", HTA, path])}
            if self.peers
            else {}
        )
        self.compare({"cold summary": partial(self.cold, path), **peer})

    def start(self):
        path = self.inputs.the_run()
        self.warm(path)
        imports = [sys.executable, "-c", "import polars, textual.app"]
        samples = {f"cached triage of {name}": SAMPLES / name for name in ("verl_log", "verl_gpu")}
        for sample in samples.values():
            self.warm(sample)
        seconds = defaultdict(list)
        for _ in range(3 * self.repeats):
            seconds["imports"].append(run(imports).seconds)
            seconds["cached triage"].append(self.warm(path, "triage").seconds)
            for name, sample in samples.items():
                seconds[name].append(self.warm(sample, "triage").seconds)
            seconds["--help"].append(run([PROGRAM, "--help"]).seconds)
            terminal = Terminal([*self.cached(path), path])
            seconds["cached first frame"].append(terminal.seconds_until("16 ranks"))
            terminal.quit()
        medians = {name: statistics.median(each) for name, each in seconds.items()}
        for name, median in medians.items():
            print(f"  {name}: {median:.2f} s, {median / medians['imports']:.2f}x the imports")
        for key, name in (("q", "q"), ("\x03", "Ctrl-C")):
            self.forget(path)
            terminal = Terminal([*self.cached(path), path])
            opened_s, lane_s = terminal.seconds_until("quit"), terminal.seconds_until(" r0 ")
            quit_s = terminal.quit(key)
            print(f"  cold: opens in {opened_s:.2f} s, first lane {lane_s:.2f} s, {name} {quit_s:.2f} s")

    def memory(self):
        for one_line in (False, True):
            path = self.inputs.one_trace(84, one_line)
            print(f"  2 GB{' on one line' * one_line}: cold summary {self.cold(path)}")
        print(f"  then triage: {self.warm(path, 'triage')}")
        views = (f"summary --by {by}" for by in ("op", "class", "gemm", "collective", "sync", "rollout"))
        self.compare({command: partial(self.warm, path, command) for command in views})

    def explorer(self):
        paths = {"100 k events": self.inputs.ranks(128, 6, 1031), "100 M events": self.inputs.ranks(128, 6)}
        for name, path in paths.items():
            self.warm(path)
            terminal = Terminal([*self.cached(path), path])
            opened_s = terminal.seconds_until("128 ranks")
            early = [terminal.press(key) for key in "\t0ww" + "daws" * 6]
            early_ms = np.percentile([seconds for seconds, size in early[4:] if size], 95) * 1e3
            print(f"  {name}: p95 {early_ms:.0f} ms in the first keys, while the verdict is computed")
            terminal.settle(quiet_s=8)  # the tables' analyses finish in the background
            for key in "0" + "l" * 7:
                terminal.press(key)
            p95_ms, pans, moves = [], [], []
            for _ in range(7):  # each level is 16 times closer than the last
                for key in "ww":
                    terminal.press(key)
                frames = [terminal.press(key) for key in "daws" * 4 * self.repeats]
                p95_ms.append(np.percentile([seconds for seconds, size in frames if size], 95) * 1e3)
                pans += [size for _, size in frames[::4]]
                moves += [terminal.press(key)[1] for key in "lhww"][:2]
            by_zoom = " ".join(f"{ms:.0f}" for ms in p95_ms)
            print(f"  {name}: opens in {opened_s:.2f} s, p95 by zoom {by_zoom} ms")
            pan_kb, move_kb = max(pans) / 1e3, statistics.median(moves) / 1e3
            print(f"    largest pan {pan_kb:.1f} kB, median cursor move {move_kb:.1f} kB")
            for key in "0www":
                terminal.press(key)
            print(f"    a held key runs on for {terminal.hold('da') * 1e3:.0f} ms")
            terminal.press("\r")
            terminal.settle(quiet_s=3)
            frames = [terminal.press(key) for key in "daws" * 4 * self.repeats]
            opened_ms = np.percentile([seconds for seconds, size in frames if size], 95) * 1e3
            print(f"    with a lane opened: p95 {opened_ms:.0f} ms; peak {terminal.peak_mb():.0f} MB")
            terminal.quit()

    def scaling(self):
        small_run, on_traces = self.inputs.small_run, (*ON_ANY_RUN, *ON_TRACES)
        pairs = {
            "steps, 100 to 1,000": ([small_run(4, steps, False) for steps in (100, 1000)], on_traces),
            "ranks, 102 to 1,020": ([self.inputs.ranks(ranks, 1, 41) for ranks in (102, 1020)], on_traces),
            "captures, 200 to 2,000": ([small_run(20, steps, True) for steps in (10, 100)], on_traces),
            "events in one file, 0.2 M to 2 M": ([self.inputs.one_trace(n) for n in (3, 30)], on_traces),
            "engine iterations with stacks, shapes and memory, 5,000 to 50,000": (
                [self.inputs.detailed(n) for n in (5000, 50_000)],
                ON_DETAILS,
            ),
            "expert dumps, 2,400 to 24,000": ([self.inputs.expert_dumps(n) for n in (10, 100)], ("experts",)),
            "log lines, 10,000 to 100,000": (
                [self.inputs.log(n) for n in (10**4, 10**5)],
                (*ON_ANY_RUN, *ON_LOGS),
            ),
        }
        for name, (paths, commands) in pairs.items():
            print(f"  {name}")
            for command in ("index", *commands):
                if "in one file" in name and command.startswith("whatif"):
                    command = "whatif --free-comm"  # that trace has no such phase
                measure = (
                    partial(self.cold, command="index")
                    if command == "index"
                    else partial(self.warm, command=command)
                )
                small, large = side_by_side(
                    {path: partial(measure, path) for path in paths}, self.repeats
                ).values()
                growth = (
                    f"{large.seconds / small.seconds:.1f}x the time, "
                    f"{large.cpu_seconds / small.cpu_seconds:.1f}x the CPU time, "
                    f"{large.peak_mb / small.peak_mb:.1f}x the memory"
                )
                print(f"    {command}: {small.seconds:.2f} s to {large}, {growth}")

    def consoles(self):
        for kind in ("chatter", "engine"):
            path = self.inputs.console(400, kind)
            grep = partial(run, ["sh", "-c", 'grep -cE "$0" "$1" | cat', GREP_PATTERN, path / "train.log"])
            self.compare({f"grep of {kind}": grep, "cold triage": partial(self.cold, path, "triage")})

    def ending(self):
        path, seconds = self.inputs.failed_console(13), []
        for _ in range(self.repeats):
            self.forget(path)
            terminal = Terminal([*self.cached(path), path])
            seconds.append(terminal.seconds_until("By the last lines"))
            terminal.quit()
        print(f"  the ending of a 5 GB log is on screen in {statistics.median(seconds):.2f} s")

    def many_logs(self):
        path = self.inputs.wandb(1, 100_000, 100)
        print(f"  10 million wandb scalars: cold triage {self.cold(path, 'triage')}")
        for name, resumes in (("runs", False), ("resumes", True)):
            paths = {f"{count:,} {name}": self.inputs.wandb(count, 10, 5, resumes) for count in (100, 1000)}
            for path in paths.values():
                self.warm(path, "index")
            self.compare(
                {f"cached triage of {n}": partial(self.warm, path, "triage") for n, path in paths.items()}
            )

    def dumps(self):
        path = self.inputs.flight_dumps()
        script = "import gc, pathlib, pickle, sys; gc.disable()\n"
        script += "for file in pathlib.Path(sys.argv[1]).iterdir(): pickle.loads(file.read_bytes())"
        print(f"  unpickling them in one process: {run([sys.executable, '-c', script, path])}")
        self.compare(
            {"cold triage": partial(self.cold, path, "triage"), "cached": partial(self.warm, path, "triage")}
        )

    def runs(self):
        """The list of 1,000 runs. A row counts as shown once it has its verdict."""
        for name, path in (
            ("wandb", self.inputs.wandb(1000, 50)),
            ("log and wandb", self.inputs.sweep(1000)),
        ):
            self.compare(
                {
                    f"{name}: cold runs": partial(self.cold, path, "runs"),
                    "cached": partial(self.warm, path, "runs"),
                }
            )
            for state in ("cached", "cold"):
                if state == "cold":
                    self.forget(path)
                terminal = Terminal([*self.cached(path), path])
                print(f"  {state}: the explorer's first rows in {terminal.seconds_until('gen takes'):.2f} s")
                if state == "cold":
                    print(
                        f"    and all in {terminal.seconds_until_true(partial(self._is_listed, path)):.2f} s"
                    )
                terminal.quit()

    def _is_listed(self, path):
        """The list is stored once its last row has a verdict."""
        return any(name.endswith(".runs") for name in os.listdir(self.work / "caches" / path.name))

    def ascend(self):
        torch, text = self.inputs.the_run(), self.inputs.ascend_text()
        costs = side_by_side({path: partial(self.cold, path) for path in (torch, text)}, self.repeats)
        each_us = {path: 1e6 * cost.seconds / _records(path) for path, cost in costs.items()}
        print(
            f"  text: {costs[text]}, {each_us[text]:.2f} µs a record, "
            f"{each_us[text] / each_us[torch]:.2f}x torch's"
        )

    def sqlite(self):
        for path in (self.inputs.ascend_db(), self.inputs.nsight_db()):
            print(f"  {path.name}, {sum(file.stat().st_size for file in path.rglob('*.*')) / 1e6:.0f} MB")
            fetch_all = partial(run, [sys.executable, FLOORS, "fetchall", path])
            self.compare({"fetchall": fetch_all, "cold summary": partial(self.cold, path)})


def _records(folder):
    texts = (
        igzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        for file in folder.rglob("*.json*")
    )
    return sum(text.count(b'"ph"') for text in texts)


def main():
    names = (
        "load",
        "stage",
        "one_file",
        "ascend",
        "sqlite",
        "captures",
        "consoles",
        "ending",
        "many_logs",
        "runs",
        "dumps",
        "start",
        "memory",
        "explorer",
        "scaling",
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder with 20 GB free, for inputs and caches")
    parser.add_argument(
        "--corpus", type=Path, default=os.environ.get("RL_INSIGHT_TUI_CORPUS"), help="real traces"
    )
    parser.add_argument("--peers", type=Path, help="a venv with rl-insight and HolisticTraceAnalysis")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if not args.corpus:
        parser.error("give --corpus, or set RL_INSIGHT_TUI_CORPUS")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}")
    compileall.compile_dir(Path(rl_insight_tui.__file__).parent, quiet=1)  # as installing does
    benchmarks = Benchmarks(args)
    for name in args.only:
        print(name)
        getattr(benchmarks, name)()


if __name__ == "__main__":
    main()
