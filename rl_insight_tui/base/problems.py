"""What was wrong with the input, as named counters."""

from collections.abc import Iterator
from enum import StrEnum

import msgspec

REFUSALS = ("foreign_file", "no_step_yet")  # These are kinds of problem.


class Severity(StrEnum):
    NOTE = "note"  # something was assumed or passed over; the numbers are whole
    WARNING = "warning"  # something was repaired, or may mislead
    LOSS = "loss"  # data is missing from the results; fails --strict


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    kind: str
    count: int
    message: str
    severity: Severity
    is_inherited: bool = False  # An export repeats it from the run that it was made of.

    def line(self) -> str:
        """A file that holds nothing for us has lost nothing, although it fails `--strict` if it was named."""
        is_refusal = self.severity is Severity.LOSS and self.kind in REFUSALS
        text = f"{'refused' if is_refusal else self.severity}: {self.path}: {self.message}"
        return text + (f" (count: {self.count:,})" if self.count > 1 else "")


class InputError(Exception):
    """An error for input that cannot be read. The message gives the cause, and the catcher adds the path."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class ProblemLog:
    """The problems of one source. Repeats of a kind add to its count and keep its first message."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._by_kind: dict[str, Problem] = {}

    def add(
        self, kind: str, message: str, severity: Severity, count: int = 1, is_inherited: bool = False
    ) -> None:
        earlier = self._by_kind.get(kind)
        if earlier:
            self._by_kind[kind] = msgspec.structs.replace(earlier, count=earlier.count + count)
        elif count:
            self._by_kind[kind] = Problem(self.path, kind, count, message, severity, is_inherited)

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._by_kind.values())
