"""Draws a report as Markdown, for a chat or an issue. Pictures are the terminal's, in fenced blocks."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from rl_insight_tui.base.memo import regex
from rl_insight_tui.render.terminal import block_lines
from rl_insight_tui.report.document import Block, Code, Findings, Heading, Report, Sentence, Table
from rl_insight_tui.report.styled import Styled, styled

_WIDTH = 100
_MARKUP = regex(r"([\\`*_\[\]<>|&~#!$@])")


def markdown_lines(report: Report) -> Iterator[str]:
    paragraphs: list[Iterable[str]] = []
    for is_text, blocks in groupby(
        report.blocks, lambda b: isinstance(b, Sentence | Heading | Table | Findings)
    ):
        if is_text:
            paragraphs += [paragraph for block in blocks for paragraph in _paragraphs(block)]
        else:
            paragraphs.append(_fenced(blocks))
    for number, paragraph in enumerate(paragraphs):
        if number:
            yield ""
        yield from paragraph


def _paragraphs(block: Block) -> Iterator[Iterable[str]]:
    match block:
        case Sentence(role="verdict"):
            yield [f"**{_escape(block.text)}**"]
        case Sentence():
            yield [_escape(block.text)]
        case Heading():
            yield filter(None, [f"### {_escape(block.text)}", _escape(block.aside)])
        case Findings():
            yield _findings(block)
        case Table():
            if title := _escape(block.title):
                yield [title]
            yield _table(block.brief()) if len(block) else [_escape(block.empty_note)]
            if hidden := len(block) - len(block.brief()):
                yield [f"and {hidden:,} more"]
            yield from ([_escape(note.text)] for note in block.notes)


def _fenced(blocks: Iterable[Block]) -> list[str]:
    lines: list[str] = []
    for block in blocks:
        if lines:
            lines.append("")
        if isinstance(block, Code):
            lines += [styled(line).plain for line in block.lines]
        else:
            lines += [line.plain.rstrip() for line in block_lines(block, _WIDTH)]
    fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", "".join(lines))))
    return [f"{fence}text", *lines, fence]


def _findings(block: Findings) -> Iterator[str]:
    for number, entry in enumerate(block.entries, 1):
        head = " · ".join([f"**{_escape(entry.title)}**", *map(_escape, entry.facts)])
        yield f"{number}. {head}: {_escape(entry.message)}"
        if entry.hint:
            yield f"   - Hint: {_escape(entry.hint)}"


def _table(table: Table) -> Iterator[str]:
    def cell(text: Styled) -> str:  # Markdown would drop a tree's indentation.
        return re.sub(r"^(?:  )+", lambda spaces: "· " * (len(spaces[0]) // 2), _escape(text))

    columns = [column for column in table.columns if column.title] or table.columns
    yield f"| {' | '.join(_escape(column.title) for column in columns)} |"
    yield f"|{'|'.join('---' if column.is_text else '--:' for column in columns)}|"
    for row in table.frame.iter_rows(named=True):
        yield f"| {' | '.join(cell(column.cell(row)) for column in columns)} |"


def _escape(text: str | Styled) -> str:
    """Keeps names from the input as text. An underscore inside a word already is."""
    return re.sub(r"(?<=[^\W_])\\_(?=[^\W_])", "_", _MARKUP.sub(r"\\\1", styled(text).plain))
