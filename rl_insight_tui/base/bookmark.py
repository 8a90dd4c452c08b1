"""A view of the explorer as one word, which `--view` takes."""

from typing import Annotated, Literal, TypeAlias
from urllib.parse import parse_qsl, urlencode

import msgspec

VERSION = 1
Grouping: TypeAlias = Literal["none", "host", "pool", "role"]
Order: TypeAlias = Literal["rank", "start", "idle"]
_Time: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**60), le=2**60)]


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A view that can be shared.

    Times are nanoseconds from the run's origin, and lanes go by label, so it suits any screen.
    """

    v: int
    start: _Time
    end: _Time
    at: _Time
    lane: str
    row: str = ""
    fold: bool = False
    group: Grouping = "none"
    order: Order = "rank"
    filter: str = ""
    dense: bool = False
    open: tuple[str, ...] = ()
    pin: tuple[str, ...] = ()
    collapse: tuple[str, ...] = ()
    flag: tuple[str, ...] = ()
    mark: Annotated[tuple[_Time, ...], msgspec.Meta(max_length=2)] = ()
    search: str = ""
    table: str = ""
    # What the tables are narrowed to. An empty phase is the time in none.
    lanes: tuple[str, ...] = ()
    steps: str = ""
    phases: tuple[str, ...] = ()
    charts: bool = False
    key: tuple[str, ...] = ()  # the logged keys that have charts of their own

    def text(self) -> str:
        return urlencode(msgspec.to_builtins(self), doseq=True, safe=":,")

    @staticmethod
    def parse(text: str) -> "Bookmark":
        """Raises ValueError."""
        pairs = parse_qsl(text, strict_parsing=True, keep_blank_values=True)
        fields: dict[str, object] = dict(pairs)
        if fields.get("v") != str(VERSION):
            raise ValueError(f"this release reads views that begin with v={VERSION}")
        for name in ("open", "pin", "collapse", "flag", "mark", "lanes", "phases", "key"):
            fields[name] = [value for key, value in pairs if key == name]
        try:
            return msgspec.convert(fields, Bookmark, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from error
