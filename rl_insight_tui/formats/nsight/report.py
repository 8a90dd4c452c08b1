"""Nsight Systems' own reports, which only `nsys` can read."""

import os
import shlex
from contextlib import suppress
from pathlib import Path, PurePath

from rl_insight_tui.base.problems import InputError, ProblemLog
from rl_insight_tui.formats.io.spool import open_spool
from rl_insight_tui.formats.io.sqlite import open_database
from rl_insight_tui.formats.model import Format, Reading
from rl_insight_tui.formats.nsight.database import read_tables
from rl_insight_tui.formats.nsight.export import Export

NAME = "nsight-report"
SUFFIXES = (".nsys-rep", ".qdrep")
EXPORT_SUFFIXES = (".sqlite", ".jsonl")
_MAGIC = b"NVIDIA Tegra Profiler Report"


def export_beside(report: PurePath) -> str | None:
    """Returns the name of an export of this report that is not older than it."""
    if report.suffix in SUFFIXES:
        for suffix in EXPORT_SUFFIXES:
            with suppress(OSError):
                export = os.stat(report.with_suffix(suffix))
                if export.st_size and export.st_mtime >= os.stat(report).st_mtime:
                    return report.with_suffix(suffix).name
    return None


def _matches(path: Path, head: bytes) -> bool:
    if not head.startswith(_MAGIC) and path.suffix not in SUFFIXES:
        return False
    import shutil

    # Said here, since what `_read` reports is cached, and would outlive the cause.
    if shutil.which("nsys") is None:
        command = f"nsys export --type sqlite {shlex.quote(str(path))}"
        raise InputError(
            "needs_nsys", f"an Nsight report needs nsys on PATH; or load the output of: {command}"
        )
    return True


def _read(path: Path, problems: ProblemLog) -> Reading:
    import tempfile

    with open_spool() as spool:
        export = Export(spool, problems)
        # The export holds the job's whole environment, so it lives only while it is read.
        with tempfile.TemporaryDirectory(prefix="rl-insight-tui-") as folder:
            converted = _convert(path, Path(folder, "export.sqlite"))
            with open_database(converted) as db:
                converted.unlink()  # the open file stays readable, and goes even if we are killed
                read_tables(db, export)
        yield from export.captures(NAME, path)


def _convert(report: Path, output: Path) -> Path:
    """Converts a report with nsys.

    A failure is an OSError, which is not cached: a newer nsys, or more room, may mend it.
    """
    import subprocess

    command = ["nsys", "export", "--type", "sqlite", "--output", str(output), str(report.absolute())]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    if done.returncode or not output.exists():
        said = " ".join(done.stdout.decode("utf-8", "replace").split())[-300:]
        raise OSError(f"nsys export failed with status {done.returncode}: {said or 'it wrote no file'}")
    return output


FORMAT = Format(NAME, _matches, _read)
