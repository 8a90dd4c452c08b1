"""What lies under the paths just now, which version of each source, and which of them the filters want."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import REFUSALS, InputError, Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.torch import merged
from rl_insight_tui.frameworks.framework import PathFacts
from rl_insight_tui.frameworks.phases import MINI_BATCH_STAGES
from rl_insight_tui.frameworks.registry import known_stage, phases_named
from rl_insight_tui.loader.discovery.walk import STDIN, Source, Unpack, discover
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.loader.workers.indexing import format_or_refusal

# Nobody expects these to be read: documents, source code, a model's own files, checkpoints and data.
_NO_RUNS_FILE = regex(
    r"(?:README|LICEN[CS]E|NOTICE|COPYING|CHANGELOG|AUTHORS|Makefile|Dockerfile|requirements).*|\..*"
    r"|(?:\w*config|params|tokenizer|vocab|merges|special_tokens_map|added_tokens|chat_template)\.\w+"
    r"|completions_\d+\.parquet"
    r"|latest(?:_checkpointed_iteration\.txt)?|.*(?:\.index|-metadata)\.json"
    r"|.*\.(?:md|rst|pdf|py[ci]?|ipynb|sh|sbatch|slurm|ya?ml|toml|ini|cfg|lock|patch|diff|png|jpe?g|gif|svg"
    r"|mp4|safetensors|bin|pth?|ckpt|distcp|gguf|onnx|model|np[yz]|arrow)",
    re.IGNORECASE,
)
# A manual or a test may quote a log, as verl's own do.
_MAY_QUOTE = regex(r"README(?:\.\w+)?|.*\.(?:md|rst|py|sh)", re.IGNORECASE)


@dataclass(frozen=True)
class SourceVersion:
    """A version of a source."""

    source: Source
    shard_name: str = ""
    size_bytes: int = 0
    changed_s: float = 0.0
    unread: Problem | None = None  # why it gets no shard


@dataclass
class Survey:
    found: list[SourceVersion] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    missing: list[Path] = field(default_factory=list)  # given paths that do not exist


def survey(paths: Sequence[Path], unpack: Unpack, searches: bool = False) -> Survey:
    missing = [path for path in paths if path != STDIN and _is_missing(path)]
    sources, problems = discover([path for path in paths if path not in missing], unpack, searches)
    copies = merged.repeated([source.path for source in sources])
    return Survey([_version(source, source.path in copies) for source in sources], problems, missing)


def _is_missing(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:  # discovery reports any other cause
        return isinstance(error, FileNotFoundError)
    return False


def _version(source: Source, is_copy: bool) -> SourceVersion:
    if is_copy or (source.facts.skip_reason and not source.named_by_user):
        reason = "a merged copy of the ranks' own files, which are read instead"
        message = f"skipped: {reason if is_copy else source.facts.skip_reason}"
        return SourceVersion(source, unread=problem_of(source, "skipped_file", message, Severity.NOTE))
    if not source.named_by_user and _MAY_QUOTE.fullmatch(source.path.name):
        return SourceVersion(source, unread=refusal_of(source, "foreign_file", "a document or a program"))
    try:
        status = source.files[0].stat()
        name = source.shard_name()
    except OSError as error:
        return SourceVersion(
            source, unread=problem_of(source, "unreadable_file", error.strerror or str(error))
        )
    return SourceVersion(source, name, status.st_size, status.st_mtime)


def refusal(source: Source, checkpoint: Callable[[], None] = lambda: None) -> Problem | None:
    """Says why a source, such as a checkpoint, is not worth indexing, from its first bytes."""
    try:
        files = source.readable_files(checkpoint)
    except InputError as error:
        return refusal_of(source, error.kind, str(error))
    except OSError as error:
        return refusal_of(source, "unreadable_file", error.strerror or str(error))
    if len(files) == 1 and isinstance(found := format_or_refusal(files[0]), Problem):
        return refusal_of(source, found.kind, found.message)
    return None


def refusal_of(source: Source, kind: str, message: str) -> Problem:
    return problem_of(source, kind, message, _severity_of_refusal(source, kind))


def as_expected(source: Source, problem: Problem) -> Problem:
    """Gives a late refusal its severity.

    A long text is refused only after it was read, by a worker that does not know who asked for it.
    """
    if problem.kind not in REFUSALS:
        return problem
    return msgspec.structs.replace(problem, severity=_severity_of_refusal(source, problem.kind))


def is_worth_saying(source: Source, problem: Problem) -> bool:
    """Whether a problem is worth reporting.

    A file that is plainly no run's earns no note when it is refused.
    """
    is_refusal = problem.kind in ("foreign_file", "empty_file") and problem.severity is Severity.NOTE
    if is_refusal and problem.kind == "empty_file" and source.path.with_name(".hydra").is_dir():
        return False  # Hydra opens a log for every run, and most programs print elsewhere.
    return not (is_refusal and _NO_RUNS_FILE.fullmatch(source.path.name))


def _severity_of_refusal(source: Source, kind: str) -> Severity:
    """Returns how grave a refusal is.

    A file that is of no use is a loss only if something was expected of it.
    """
    expected = source.named_by_user or source.facts.looks_like_trace
    expected |= kind in ("unreadable_file", "corrupt_database", "no_space")
    # A job that died before its first write leaves an empty trace under any name.
    expected |= kind == "empty_file" and source.path.suffix == ".json"
    return Severity.LOSS if expected else Severity.NOTE


def problem_of(source: Source, kind: str, message: str, severity: Severity = Severity.LOSS) -> Problem:
    return Problem(source.shown_path, kind, 1, printable(message), severity)


def select(sources: list[Source], options: LoadOptions) -> list[Source]:
    if not options.filters or options.run or options.searches:  # runs are numbered over all the files
        return sources
    facts = [source.facts for source in sources]
    # Unnumbered steps and rollout captures are placed by the training captures around them. One
    # rank is therefore read whole, or a filter would change the steps of what it keeps.
    needs_guide = any(fact.step is None and (fact.stage or fact.rank is not None) for fact in facts)
    # Whether a file's updates are steps, or the rounds of one, also shows only beside the next file.
    needs_guide |= bool(options.steps) and any(fact.step is not None and not fact.stage for fact in facts)
    files_of_rank: defaultdict[int, int] = defaultdict(int)
    for fact in facts:
        if fact.rank is not None and fact.replica is None:
            files_of_rank[fact.rank] += 1
    guide = None
    if needs_guide and files_of_rank:
        guide = max(
            files_of_rank, key=lambda r: (files_of_rank[r], not options.ranks or r in options.ranks, -r)
        )
    named_steps: defaultdict[tuple[int | None, str | None], set[int]] = defaultdict(set)
    for fact in facts:
        if fact.step is not None:
            named_steps[fact.rank, fact.worker].add(fact.step)
    in_order = {process: sorted(steps) for process, steps in named_steps.items()}
    return [
        source
        for source, fact in zip(sources, facts, strict=True)
        if (guide is not None and fact.rank == guide)
        or _may_match(fact, options, in_order.get((fact.rank, fact.worker), []))
    ]


def _may_match(fact: PathFacts, options: LoadOptions, named_steps: list[int]) -> bool:
    if options.ranks and fact.rank is not None and fact.rank not in options.ranks:
        return False
    if options.steps and fact.step is not None:
        # A file of continuous steps is named after its first, and runs until the next file's.
        later = named_steps[bisect_right(named_steps, fact.step) :]
        stop = fact.step + 1 if fact.stage else later[0] if later else None
        if not options.steps.any_within(fact.step, stop):
            return False
    if options.phase_rules:  # they outrank the path
        return True
    if options.phases and fact.stage and known_stage(fact.stage) and fact.stage not in MINI_BATCH_STAGES:
        return fact.stage in phases_named(options.phases)
    return True
