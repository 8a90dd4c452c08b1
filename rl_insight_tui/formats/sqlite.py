"""Read-only access to a profiler's SQLite export."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rl_insight_tui.base.problems import InputError

_MAGIC = b"SQLite format 3\0"
BATCH_ROWS = 8192


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Views are left out: they could run any query.
        names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables = {name for (name,) in names}

    def columns(self, table: str) -> set[str]:
        if table not in self.tables:
            return set()
        return {
            name for (name,) in self._connection.execute("SELECT name FROM pragma_table_info(?)", [table])
        }

    def batches(self, query: str) -> Iterator[list[Any]]:
        cursor = self._connection.execute(query)
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield rows

    def rows(self, table: str, *columns: str) -> list[Any]:
        """The whole of a small table, or nothing if it lacks one of the columns."""
        if not self.columns(table).issuperset(columns):
            return []
        return self._connection.execute(f"SELECT {', '.join(columns)} FROM {table}").fetchall()


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Opened as immutable, so that SQLite takes no lock and creates no file beside the input."""
    try:
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
        ) as connection:
            connection.text_factory = lambda data: data.decode("utf-8", "replace")
            connection.execute("PRAGMA trusted_schema = OFF")
            connection.execute("PRAGMA temp_store = MEMORY")
            yield Database(connection)
    except sqlite3.Error as error:
        raise InputError("corrupt_database", f"the database cannot be read: {error}") from error


def table_names(path: Path, head: bytes) -> set[str]:
    """Empty for a file that is no database."""
    if not head.startswith(_MAGIC):
        return set()
    with open_database(path) as db:
        return db.tables
