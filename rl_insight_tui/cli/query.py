"""`query`: SQL over a run's tables."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from rl_insight_tui.base.text import printable
from rl_insight_tui.cli.arguments import WRONG_USAGE, Command, add_json_flag, add_paths

if TYPE_CHECKING:
    import polars as pl

    from rl_insight_tui.report.document import Column

_ROWS_SHOWN = 200  # on a terminal


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sql",
        metavar="SQL",
        help="a query over events, phases, gaps, lanes, findings, account, metrics or a view",
    )
    add_json_flag(parser)
    add_paths(parser)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_cell, value))
    return "-" if value is None else printable(str(round(value, 6) if isinstance(value, float) else value))


def _column(name: str, dtype: "pl.DataType") -> "Column":
    from rl_insight_tui.report.document import Column

    return Column(printable(name), lambda row: _cell(row[name]), is_text=not dtype.is_numeric())


def _run(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    run = loading.open_run(args)

    import polars as pl

    from rl_insight_tui.export.tables import TABLES, query
    from rl_insight_tui.report.document import Table

    try:
        frame = query(run, args.sql)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = printable(" ".join(str(error).partition("\n\n")[0].split()))
        print(f"{args.parser.prog}: {cause}\nThe tables are {', '.join(TABLES)}.", file=sys.stderr)
        return WRONG_USAGE
    if args.json:
        output.print_json(
            run.origin_ns, rows=frame.with_columns(pl.selectors.decimal().cast(pl.Float64)).to_dicts()
        )
    else:
        columns = [_column(name, dtype) for name, dtype in frame.schema.items()]
        output.print_table(Table(frame, columns, "No rows."), _ROWS_SHOWN if sys.stdout.isatty() else None)
    return loading.exit_status(args, run.problems)


COMMAND = Command(
    "query",
    "run SQL over a run's events, phases, gaps, account and other tables",
    'query "SELECT lane, SUM(idle_ns) / 1e9 AS idle_s FROM phases GROUP BY lane" outputs/profile',
    _add_arguments,
    _run,
)
