"""What a folder of grouped-matmul dumps means: its step, role and rank, and which dumps are one layer."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Annotated, TypeAlias

import msgspec

from rl_insight_tui.analysis.scope import OnProgress
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.torch.expert_dump import LOADS
from rl_insight_tui.frameworks.registry import known_stage, phases_named
from rl_insight_tui.loader.discovery.walk import Source, natural_order
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run

FORM = "expert_form"  # the attachment in which an export keeps a `Form`
_RANK = regex(r"rank[-_]?([0-9]{1,9})")
_STEP = regex(r"(?:global_)?step[-_]?([0-9]{1,9})")
_CALL = regex(r"\.([0-9]{1,9})\.(forward|backward)\.")
_TRAINS = regex("update|train|backward")
_MOST_CALLS_PER_LAYER = 3  # the gate, up and down projections
_RISES_THAT_PROVE_TOTALS = 10  # counts would rise so often, and never fall, less than once in a thousand

Loads: TypeAlias = tuple[int, ...]


class Form(msgspec.Struct, frozen=True):
    """The form of a role's dumps. It is inferred from all of them, so that a filter changes no number."""

    are_totals: bool = False
    calls_per_layer: Annotated[int, msgspec.Meta(ge=1)] = 1


@dataclass(frozen=True, eq=False)
class DumpFolder:
    path: str
    step: int | None
    role: str | None
    rank: int | None
    sources: list[Source]
    calls: list[Loads]  # the forward ones, in order
    form: Form

    def passes(self, options: LoadOptions) -> bool:
        roles = phases_named(options.phases or ())
        return (
            (not options.ranks or self.rank in options.ranks)
            and (not options.steps or self.step in options.steps)
            and (not roles or self.role in roles)
        )

    def describe_form(self) -> str:
        values = "running totals, since none ever falls" if self.form.are_totals else "counts"
        count = self.form.calls_per_layer
        each = "each dump is" if count == 1 else f"{count} equal dumps in a row are"
        return f"{self.role or 'No role'}: values read as {values}; {each} one layer."

    def layers(self) -> list[Loads]:
        """Returns each layer's loads.

        In training, a routing that comes again is its layer being recomputed for the backward pass.
        """
        found, seen, trains = [], set[Loads](), bool(_TRAINS.search(self.role or ""))
        for loads, equal in groupby(self.calls):
            for _ in range(max(1, round(len(list(equal)) / self.form.calls_per_layer))):
                if loads not in seen:
                    found.append(loads)
                if trains and len(set(loads)) > 1:  # an even or empty routing may well repeat
                    seen.add(loads)
        if self.form.are_totals:
            return [tuple(after - before for before, after in pairwise((0, *each))) for each in found]
        return found


def has_experts(run: Run) -> bool:
    return any(LOADS in each.blocks for each in run.attachments)


def dump_folders(run: Run, report: OnProgress = lambda done: None) -> list[DumpFolder]:
    calls: defaultdict[str, dict[tuple[int, int, str], Loads]] = defaultdict(dict)
    sources: defaultdict[str, list[Source]] = defaultdict(list)
    exported: dict[str, Form] = {}
    for number, attachments in enumerate(run.attachments):
        report(number / len(run.attachments))
        path = attachments.source.path
        for dumps in attachments.read(LOADS, dict[str, list[int]]):
            is_one_file = printable(path.name) in dumps
            folder = printable(os.path.abspath(path.parent if is_one_file else path))
            sources[folder].append(attachments.source)
            for form in attachments.read(FORM, Form):
                exported[folder] = form
            for name, loads in dumps.items():
                if not (call := _CALL.search(name)) or call[2] == "forward":
                    calls[folder][int(call[1]) if call else 0, len(name), name] = tuple(loads)
    folders = [
        DumpFolder(
            path, *_place(path), sources[path], [each for _, each in sorted(calls[path].items())], Form()
        )
        for path in sorted(calls, key=natural_order)
    ]
    forms = {
        role: _form([folder.calls for folder in folders if folder.role == role])
        for role in {folder.role for folder in folders}
    }
    return [replace(folder, form=exported.get(folder.path, forms[folder.role])) for folder in folders]


def _place(folder: str) -> tuple[int | None, str | None, int | None]:
    """Reads a path like `step_<s>/<role>/rank<r>/dump_tensor_data`, of which any part may be missing."""
    names = [name for name in folder.split(os.sep) if name != "dump_tensor_data"][-4:]
    rank = next((int(match[1]) for match in map(_RANK.fullmatch, reversed(names)) if match), None)
    # msprobe may put a step folder of its own under the role, so the outer one counts.
    at = next((index for index, name in enumerate(names) if _STEP.fullmatch(name)), None)
    step = None if at is None else int(_STEP.sub(r"\1", names[at]))
    under = (
        [] if at is None else [name for name in names[at:] if not (_STEP.match(name) or _RANK.match(name))]
    )
    return step, next(filter(None, map(known_stage, reversed(names))), under[0] if under else None), rank


def _form(folders: list[list[Loads]]) -> Form:
    # The operator takes either counts or running totals, and the dump does not say which.
    distinct = {loads for calls in folders for loads in calls}
    never_fall = all(list(loads) == sorted(loads) for loads in distinct)
    rises = sum(len(set(loads)) - 1 for loads in distinct)
    # A layer's projections share their routing, so it is the usual length of a run of equal dumps.
    lengths = Counter(len(list(equal)) for calls in folders for _, equal in groupby(calls))
    usual = max(lengths, key=lambda length: (lengths[length], -length))
    per_layer = next(count for count in range(_MOST_CALLS_PER_LAYER, 0, -1) if usual % count == 0)
    return Form(never_fall and rises >= _RISES_THAT_PROVE_TOTALS, per_layer)
