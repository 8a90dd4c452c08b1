"""How evenly tokens went to the experts of each MoE layer, from dumps of the grouped matmuls."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise, zip_longest
from typing import NamedTuple, TypeAlias

import polars as pl

from rl_insight_tui.analysis.scope import Report
from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.expert_dump import LOADS
from rl_insight_tui.formats.stages import known_stage
from rl_insight_tui.loader.discover import natural_order
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run

GROUP = ("step", "role", "rank")
_LAYERS = pl.Schema(
    {
        "step": pl.Int64(),
        "role": pl.String(),
        "rank": pl.Int64(),
        "layer": pl.Int64(),
        "loads": pl.List(pl.Int64),
    }
)
_RANK = re.compile(r"rank[-_]?([0-9]{1,9})")
_STEP = re.compile(r"(?:global_)?step[-_]?([0-9]{1,9})")
_CALL = re.compile(r"\.([0-9]{1,9})\.(forward|backward)\.")
_TRAINS = re.compile("update|train|backward")
_MOST_CALLS_PER_LAYER = 3  # the gate, up and down projections
_RISES_THAT_PROVE_TOTALS = 10  # counts would rise so often, and never fall, less than once in a thousand

Loads: TypeAlias = tuple[int, ...]


class Place(NamedTuple):
    step: int | None
    role: str | None
    rank: int | None
    folder: str


@dataclass(frozen=True, eq=False)
class ExpertLoad:
    layers: pl.DataFrame  # one row per step, role, rank and layer
    dumps: int
    inferences: list[str]


def has_experts(run: Run) -> bool:
    return any(LOADS in each.blocks for each in run.attachments)


def expert_load(
    run: Run, options: LoadOptions, layers: int | None = None, report: Report = lambda done: None
) -> ExpertLoad:
    """With `layers`, the model's number of them, later micro-batches are added to the first."""
    by_role: defaultdict[str | None, dict[Place, list[Loads]]] = defaultdict(dict)
    for place, calls in _read_dumps(run, report).items():
        by_role[place.role][place] = calls
    rows, inferences, dumps = [], [], 0
    for role, places in by_role.items():
        # Inferred from all of a role's dumps, so that a filter changes no number.
        kept = [place for place in places if _passes(place, options)]
        are_totals, per_layer = _are_totals(places), _calls_per_layer(places)
        if kept:
            form = "running totals, since none ever falls" if are_totals else "counts"
            each = "each dump is" if per_layer == 1 else f"{per_layer} equal dumps in a row are"
            inferences.append(f"{role or 'No role'}: values read as {form}; {each} one layer.")
        for place in kept:
            dumps += len(places[place])
            found = list(_layers(places[place], per_layer, bool(_TRAINS.search(role or ""))))
            if are_totals:
                found = [tuple(after - before for before, after in pairwise((0, *each))) for each in found]
            if layers and len(found) % layers:
                inferences.append(f"{place.folder}: its {len(found)} layers are no multiple of {layers}.")
            rows += [(*place[:3], layer, loads) for layer, loads in enumerate(_folded(found, layers))]
    frame = pl.DataFrame(rows, _LAYERS, orient="row").sort(*GROUP, maintain_order=True)
    return ExpertLoad(_with_ratios(frame), dumps, inferences)


def _read_dumps(run: Run, report: Report) -> dict[Place, list[Loads]]:
    """Each folder's forward calls, in order."""
    found: defaultdict[str, dict[tuple[int, int, str], Loads]] = defaultdict(dict)
    for number, attachments in enumerate(run.attachments):
        report(number / len(run.attachments))
        source = attachments.source
        folder = os.path.abspath(source.path if source.files[0].is_dir() else source.path.parent)
        for dumps in attachments.read(LOADS, dict[str, list[int]]):
            for name, loads in dumps.items():
                if not (call := _CALL.search(name)) or call[2] == "forward":
                    found[folder][int(call[1]) if call else 0, len(name), name] = tuple(loads)
    return {
        _place(folder): [loads for _, loads in sorted(found[folder].items())]
        for folder in sorted(found, key=natural_order)
    }


def _place(folder: str) -> Place:
    """From `step_<s>/<role>/rank<r>/dump_tensor_data`, of which any part may be missing."""
    names = [name for name in folder.split(os.sep) if name != "dump_tensor_data"][-4:]
    rank = next((int(match[1]) for match in map(_RANK.fullmatch, reversed(names)) if match), None)
    # msprobe may put a step folder of its own under the role, so the outer one counts.
    at = next((index for index, name in enumerate(names) if _STEP.fullmatch(name)), None)
    step = None if at is None else int(_STEP.sub(r"\1", names[at]))
    under = (
        [] if at is None else [name for name in names[at:] if not (_STEP.match(name) or _RANK.match(name))]
    )
    role = next(filter(None, map(known_stage, reversed(names))), printable(under[0]) if under else None)
    return Place(step, role, rank, printable(folder))


def _passes(place: Place, options: LoadOptions) -> bool:
    roles = {known_stage(name) or name for name in options.phases or ()}
    return (
        (not options.ranks or place.rank in options.ranks)
        and (not options.steps or place.step in options.steps)
        and (not roles or place.role in roles)
    )


def _are_totals(places: dict[Place, list[Loads]]) -> bool:
    """The operator takes either counts or running totals, and the dump does not say which."""
    rises = 0
    for loads in {loads for calls in places.values() for loads in calls}:
        if list(loads) != sorted(loads):
            return False
        rises += len(set(loads)) - 1
    return rises >= _RISES_THAT_PROVE_TOTALS


def _calls_per_layer(places: dict[Place, list[Loads]]) -> int:
    """A layer's projections share their routing, so it is the usual length of a run of equal dumps."""
    lengths = Counter(len(list(equal)) for calls in places.values() for _, equal in groupby(calls))
    usual = max(lengths, key=lambda length: (lengths[length], -length))
    return next(count for count in range(_MOST_CALLS_PER_LAYER, 0, -1) if usual % count == 0)


def _layers(calls: list[Loads], per_layer: int, trains: bool) -> Iterator[Loads]:
    """In training, a routing that comes again is its layer being recomputed for the backward pass."""
    seen: set[Loads] = set()
    for loads, equal in groupby(calls):
        for _ in range(max(1, round(len(list(equal)) / per_layer))):
            if loads not in seen:
                yield loads
            if trains and len(set(loads)) > 1:  # an even or empty routing may well repeat
                seen.add(loads)


def _folded(found: list[Loads], layers: int | None) -> list[Loads]:
    if not layers:
        return found
    return [
        tuple(map(sum, zip_longest(*found[layer::layers], fillvalue=0)))
        for layer in range(min(layers, len(found)))
    ]


def _with_ratios(layers: pl.DataFrame) -> pl.DataFrame:
    loads, tokens = pl.col("loads").list, pl.col("tokens")
    return layers.with_columns(tokens=loads.sum()).with_columns(
        imbalance=pl.when(tokens > 0).then(loads.max() * loads.len() / tokens),
        hottest=pl.when(tokens > 0).then(loads.arg_max().cast(pl.Int64)),
        unused=loads.count_matches(0).cast(pl.Int64),
    )


def by_rank(layers: pl.DataFrame) -> pl.DataFrame:
    """One row per step, role and rank, the most uneven first."""
    imbalance, tokens = pl.col("imbalance"), pl.col("tokens")
    mean_tokens = tokens.mean().over("step", "role")
    return (
        layers.group_by(GROUP, maintain_order=True)
        .agg(
            tokens.sum(),
            layers=pl.len().cast(pl.Int64),
            mean_imbalance=imbalance.mean(),
            max_imbalance=imbalance.max(),
            worst_layer=pl.col("layer").filter(imbalance == imbalance.max()).first(),
        )
        .with_columns(rank_ratio=pl.when(mean_tokens > 0).then(tokens / mean_tokens))
        .sort("max_imbalance", descending=True, nulls_last=True, maintain_order=True)
    )


def hottest(layers: pl.DataFrame, top: int) -> pl.DataFrame:
    """The experts furthest above their layer's mean, over all steps. A rank's experts are its own."""
    loads, layer = pl.col("loads"), ("role", "rank", "layer")
    return (
        layers.select(*layer, "loads", expert=pl.int_ranges(loads.list.len()))
        .explode("loads", "expert")
        .group_by(*layer, "expert")
        .agg(tokens=loads.sum())
        .with_columns(ratio=pl.col("tokens") / pl.col("tokens").mean().over(layer))
        .filter(pl.col("tokens") > 0)
        .sort("ratio", *layer, "expert", descending=[True, False, False, False, False])
        .head(top)
    )
