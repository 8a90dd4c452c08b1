"""How evenly tokens went to the experts of each MoE layer, from dumps of the grouped matmuls."""

from itertools import zip_longest

import msgspec
import polars as pl

from rl_insight_tui.analysis.experts.dumps import Loads, dump_folders
from rl_insight_tui.analysis.scope import OnProgress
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


class ExpertLoad(msgspec.Struct, frozen=True, eq=False):
    layers: pl.DataFrame  # one row per step, role, rank and layer
    dumps: int
    inferences: list[str]


def expert_load(
    run: Run, options: LoadOptions, layers: int | None = None, report: OnProgress = lambda done: None
) -> ExpertLoad:
    """Returns each expert's tokens. Given the model's `layers`, later micro-batches add to the first."""
    kept = [folder for folder in dump_folders(run, report) if folder.passes(options)]
    rows, inferences = [], list(dict.fromkeys(folder.describe_form() for folder in kept))
    for folder in kept:
        found = folder.layers()
        if layers and len(found) % layers:
            inferences.append(f"{folder.path}: its {len(found)} layers are no multiple of {layers}.")
        place = folder.step, folder.role, folder.rank
        rows += [(*place, layer, loads) for layer, loads in enumerate(_folded(found, layers))]
    frame = pl.DataFrame(rows, _LAYERS, orient="row").sort(*GROUP, maintain_order=True)
    return ExpertLoad(_with_ratios(frame), sum(len(folder.calls) for folder in kept), inferences)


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
    """Returns a row for each step, role and rank, the most uneven first."""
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
    """Returns the experts furthest above their layer's mean, over all steps. A rank's experts are its own."""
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
