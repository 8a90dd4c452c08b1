"""The SQLite export of Nsight Systems."""

import sqlite3
from pathlib import Path

from rl_insight_tui.base.problems import ProblemLog
from rl_insight_tui.formats.io.spool import open_spool
from rl_insight_tui.formats.io.sqlite import Database, journals, open_database, table_names
from rl_insight_tui.formats.model import Format, Reading
from rl_insight_tui.formats.nsight.export import Export
from rl_insight_tui.formats.nsight.tables import EVENT_COLUMNS, FACT_COLUMNS, unversioned

NAME = "nsight-db"


def _matches(path: Path, head: bytes) -> bool:
    return not {"StringIds", *EVENT_COLUMNS}.isdisjoint(map(unversioned, table_names(path, head)))


def _read(path: Path, problems: ProblemLog) -> Reading:
    with open_spool() as spool:
        export = Export(spool, problems)
        export.partial = bool(journals(path))
        with open_database(path, problems) as db:
            read_tables(db, export)
        yield from export.captures(NAME, path)


def read_tables(db: Database, export: Export) -> None:
    """Exports leave out empty tables, and each version has other columns."""
    for table, wanted in (FACT_COLUMNS | EVENT_COLUMNS).items():
        conditions = ["1"]
        for version in sorted((name for name in db.tables if unversioned(name) == table), reverse=True):
            try:
                present = db.columns(version)
                columns = ", ".join(f'"{name}"' if name in present else "NULL" for name in wanted)
                for rows in db.batches(f"SELECT {columns} FROM {version} WHERE {' AND '.join(conditions)}"):
                    export.add(table, rows)
                if "start" in present:  # an older version of the table may repeat its rows
                    conditions.append(f"start NOT IN (SELECT start FROM {version} WHERE start NOTNULL)")
            except sqlite3.Error as error:
                export.lose("corrupt_table", f"table {version} is unreadable: {error}")


FORMAT = Format(NAME, _matches, _read)
