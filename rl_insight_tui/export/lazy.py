"""Lazy polars frames whose rows come from a generator."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, BinaryIO, cast

import polars as pl
from polars.io.plugins import register_io_source

from rl_insight_tui.base.problems import InputError


class Lazy:
    """Makes lazy frames of generators. Inside `with`, their errors come out as they were raised."""

    def __init__(self) -> None:
        self._error: BaseException | None = None

    def __enter__(self) -> "Lazy":
        return self

    def __exit__(self, *_: object) -> None:
        if self._error:
            raise self._error from None

    def output(self, file: BinaryIO) -> BinaryIO:
        """Returns a file for polars to write to.

        It would report a full disk or a closed pipe as its own error.
        """
        lazy = self

        class Output(io.RawIOBase):
            def write(self, data: Any) -> int:
                try:
                    return file.write(data)
                except OSError as error:
                    lazy._error = lazy._error or error
                    raise

        return cast(BinaryIO, Output())

    def deferred(self, make: Callable[[], pl.DataFrame]) -> pl.LazyFrame:
        """Returns a lazy frame that is made only if a query names it."""
        made = cache(make)
        return self.frame(lambda: made().schema, lambda _: [made()])

    def frame(
        self,
        schema: pl.Schema | Callable[[], pl.Schema],
        parts: Callable[[list[str]], Iterable[pl.DataFrame]],
    ) -> pl.LazyFrame:
        """Returns a lazy frame of the parts. `parts` is told which columns are needed."""

        def read_schema() -> pl.Schema:
            with self._keeping_error():
                return schema() if callable(schema) else schema

        def source(
            columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            with self._keeping_error():
                for part in parts(read_schema().names() if columns is None else columns):
                    if rows is not None:
                        part = part.head(rows)
                        rows -= len(part)
                    part = part if predicate is None else part.filter(predicate)
                    yield part if columns is None else part.select(columns)
                    if rows == 0:
                        return

        return register_io_source(source, schema=read_schema)

    @contextmanager
    def _keeping_error(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError, KeyboardInterrupt, SystemExit) as error:
            self._error = error
            raise RuntimeError from error
