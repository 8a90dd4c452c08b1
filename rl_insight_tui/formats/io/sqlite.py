"""Read-only access to a profiler's SQLite export."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from operator import methodcaller
from pathlib import Path
from typing import Any

from rl_insight_tui.base.problems import InputError, ProblemLog, Severity

MAGIC = b"SQLite format 3\0"
WAL_MAGIC = b"\x37\x7f\x06"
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
        """Returns the whole of a small table, or nothing if it lacks one of the columns."""
        if not self.columns(table).issuperset(columns):
            return []
        return self._connection.execute(f"SELECT {', '.join(columns)} FROM {table}").fetchall()


def journals(path: Path) -> list[Path]:
    """Returns the files in which a writer, alive or crashed, holds changes that the database lacks."""
    found, real = [], os.path.realpath(path) if os.path.islink(path) else str(path)
    for suffix in ("-wal", "-journal"):
        with suppress(OSError):
            if os.stat(real + suffix).st_size:
                found.append(Path(real + suffix))
    return found


@contextmanager
def open_database(path: Path, problems: ProblemLog | None = None) -> Iterator[Database]:
    """Takes no lock, and creates no file beside the input.

    Applying a journal means writing, so a database that has one is read from a private copy.
    """
    if not (pending := journals(path)):
        with _connect(path, "mode=ro&immutable=1") as db:
            yield db
        return
    if problems is not None:
        message = "the database is still open, or its writer crashed; read what had been committed"
        problems.add("live_database", message, Severity.WARNING)
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="rl-insight-tui-") as folder:
        copy = shutil.copyfile(path, Path(folder, "copy"))
        for journal in pending:
            with suppress(FileNotFoundError):  # the writer has just finished
                shutil.copyfile(journal, f"{copy}-{journal.name.rpartition('-')[2]}")
        with _connect(copy, "mode=rw") as db:
            yield db


@contextmanager
def _connect(path: Path, options: str) -> Iterator[Database]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True)) as connection:
            connection.text_factory = methodcaller("decode", "utf-8", "replace")
            connection.execute("PRAGMA trusted_schema = OFF")
            connection.execute("PRAGMA temp_store = MEMORY")
            # Writes nothing: it makes SQLite read the pages that a cut file still has.
            connection.execute("PRAGMA writable_schema = ON")
            yield Database(connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError("corrupt_database", f"the database cannot be read: {error}") from error


def table_names(path: Path, head: bytes) -> set[str]:
    """Returns a database's tables, or none for a file that is no database."""
    if not head.startswith(MAGIC):
        return set()
    with suppress(InputError), _connect(path, "mode=ro&immutable=1") as db:
        if db.tables:  # spares copying some other program's live database
            return db.tables
    with open_database(path) as db:
        return db.tables
