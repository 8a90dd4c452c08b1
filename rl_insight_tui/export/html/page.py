"""Draws a report through page.html. Every text is escaped there, since names come from the input."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from itertools import groupby
from typing import BinaryIO

import jinja2

from rl_insight_tui import __version__
from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.export.html import charts
from rl_insight_tui.export.html.timeline import timeline_data
from rl_insight_tui.report.document import Findings, Report, Section
from rl_insight_tui.report.styled import styled

MOST_ROWS = 5000  # of a table
_GLYPHS = regex(r" *[▁-█■↑·][▁-█■↑· ]{2,}")  # a small chart in a cell, which needs even spacing
_TEXTURES = 5  # that page.css has


def write_page(report: Report, file: BinaryIO) -> None:
    entries = [entry for block in report.blocks if isinstance(block, Findings) for entry in block.entries]
    script = _resource("page.js")
    pieces = _template().generate(
        title=report.title,
        sections=sorted(report.sections, key=lambda section: section.place),
        timeline_data=lambda block: timeline_data(block.run, entries),
        style=_resource("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    file.writelines(piece.encode() for piece in pieces)


def _resource(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(
        duration=duration,
        percent=percent,
        styled=styled,
        thousands="{:,}".format,
        anchor=lambda title: re.sub(r"\W+", "-", title.lower()),
        texture=_texture,
        by_kind=_by_kind,
        step_figure=charts.step_figure,
        line_figure=charts.line_figure,
    )
    environment.tests["glyphs"] = _GLYPHS.fullmatch
    return environment.from_string(_resource("page.html"), {"version": __version__, "most_rows": MOST_ROWS})


def _texture(glyph: str) -> str:
    """Returns the class of the pattern that stands for a terminal's glyph."""
    return f"texture{ord(glyph[0]) % _TEXTURES}" if glyph.strip("█ ") else ""


def _by_kind(section: Section) -> list[tuple[str, list[object]]]:
    """Returns a section's blocks in runs of one kind, so that small charts can share a row."""
    return [(kind, list(own)) for kind, own in groupby(section.blocks, lambda block: type(block).__name__)]
