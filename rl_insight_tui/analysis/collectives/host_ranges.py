"""Gloo's ranges are times on the host, which need not be those of the transfer.

The range of a send or a receive stays open until the program waits for it. A broadcast passes down a tree,
so its members are not all in it at once.
"""

import polars as pl

from rl_insight_tui.analysis.collectives import thresholds

IS_GLOO = pl.col("name").str.starts_with("gloo:")
IS_ROOTED = pl.col("name").is_in([f"gloo:{each}" for each in ("broadcast", "reduce", "gather", "scatter")])

_START, _END = pl.col("start_ns"), pl.col("end_ns")


def with_true_ends(messages: pl.DataFrame) -> pl.DataFrame:
    """Ends each send with its receive, and adds `met_ns`: for how long both were open, if they are gloo's.

    The first half of the rows are the sends, and the second half their receives.
    """
    is_open = IS_GLOO & pl.col("direction").is_not_null()
    count = len(messages) // 2
    sends, receives = messages[:count], messages[count:]
    if not messages.select(is_open.any()).item():
        return messages.with_columns(met_ns=pl.lit(None, pl.Int64), is_later=False)
    begun, ended = pl.col("begun_ns"), pl.col("ended_ns")
    # Neither can end before the other has begun. That bounds how far the receiver's clock is ahead.
    least_ns, most_ns = (begun - _END).median().over("series"), (ended - _START).median().over("series")
    ahead_ns = pl.min_horizontal(pl.max_horizontal(least_ns, 0), most_ns).cast(pl.Int64)
    sends = (
        sends.with_columns(begun_ns=receives["start_ns"], ended_ns=receives["end_ns"])
        .with_columns(begun - ahead_ns, ended - ahead_ns)
        .with_columns(met_ns=(pl.min_horizontal(_END, ended) - pl.max_horizontal(_START, begun)).clip(1))
        .with_columns(
            end_ns=pl.when(is_open & (ended + thresholds.WAKING_NS < _END))
            .then(pl.max_horizontal(ended, _START + 1))
            .otherwise(_END),
            met_ns=pl.when(is_open).then("met_ns"),
            is_later=is_open & (begun < _START),
        )
        .drop("begun_ns", "ended_ns")
    )
    is_later = sends["met_ns"].is_not_null() & ~sends["is_later"]
    return pl.concat([sends, receives.with_columns(met_ns=sends["met_ns"], is_later=is_later)])


def last_rows(frame: pl.DataFrame) -> pl.Series:
    """Of each match, the row that came last. In a tree, that is the latest of those that did not wait."""
    wait_ns = pl.col("wait_ns")
    order = (
        pl.when(IS_ROOTED & (wait_ns <= thresholds.WAKING_NS)).then(_START.min() - _START).otherwise(wait_ns)
    )
    ordered = frame.select("row", "match", order=order)
    return ordered.select(pl.col("row").get(pl.col("order").arg_min()).over("match")).to_series()
