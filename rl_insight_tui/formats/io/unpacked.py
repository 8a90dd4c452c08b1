"""Plain copies of compressed databases and Parquet files, whose libraries cannot read a stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.io.streams import DamagedStream, read_pieces


@contextmanager
def plain_copy(path: Path, problems: ProblemLog) -> Iterator[tuple[Path, bool]]:
    """The copy, in a private folder that goes afterwards, and whether it is cut short."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="rl-insight-tui-") as folder:
        copy, is_cut = Path(folder, path.name), False
        with copy.open("wb") as file:
            try:
                file.writelines(read_pieces(path))
            except DamagedStream as error:
                is_cut = True
                problems.add(error.kind, f"{error}; kept what came before", Severity.LOSS)
        yield copy, is_cut
