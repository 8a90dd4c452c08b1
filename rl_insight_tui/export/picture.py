"""A report as one picture: plain shapes, and their writers for SVG and PNG."""

import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np

from rl_insight_tui.analysis.summary import step_bounds
from rl_insight_tui.base.intervals import Ints, ints, locate
from rl_insight_tui.base.text import instant
from rl_insight_tui.render.clipping import clip_label
from rl_insight_tui.render.palette import INKS
from rl_insight_tui.render.timeline.axis import Axis
from rl_insight_tui.render.timeline.ruler import round_numbers
from rl_insight_tui.report.document import Code, Findings, Heading, Place, Report, Section, Sentence
from rl_insight_tui.report.names import short_name
from rl_insight_tui.report.styled import PhaseColours, styled
from rl_insight_tui.store.run import NONE, Lane, Run

PAPER, INK, DIM = "#121212", "#e4e4e4", "#9e9e9e"
FONT_PX, _CHAR_PX, _LINE_PX, _MARGIN_PX = 13, 7.6, 20, 16
_LANES_PX, _LABEL_CHARS, _TICK_PX = 1100, 28, 110
# How much of a phase's colour each state gets. Height is the state's share of the time.
COMPUTE_SHADE, COMM_SHADE, IDLE_SHADE = 1.0, 0.55, 0.16


class Text(NamedTuple):
    x: int
    y: int  # the baseline
    text: str
    colour: str = INK


class Picture(msgspec.Struct):
    width: int
    height: int = 0
    boxes: list[tuple[str, list[list[int]]]] = []  # a colour; x, y, width, height
    texts: list[Text] = []

    def add_line(self, text: str, colour: str = INK) -> None:
        for line in textwrap.wrap(text, int((self.width - 2 * _MARGIN_PX) / _CHAR_PX), max_lines=6):
            self.height += _LINE_PX
            self.texts.append(Text(_MARGIN_PX, self.height, line, colour))


def _phase_inks(run: Run) -> list[str]:
    """Returns the colours by phase number. The last, which NONE picks, is for time in no phase."""
    colours = PhaseColours.of(run.phases)
    return [*(INKS[colours.slot(phase)] for phase in run.phases), DIM]


def _shade(colour: str, strength: float) -> str:
    pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(PAPER[1:]), strict=True)
    return "#" + bytes(round(paper + (ink - paper) * strength) for ink, paper in pairs).hex()


def _cut(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[: chars - 3] + "..."


def draw(report: Report, run: Run, width: int) -> Picture:
    """Draws the report's sentences and findings around the run's timeline. Tables and charts are left out."""
    picture = Picture(width, _MARGIN_PX // 2)
    _add_words(picture, [section for section in report.sections if section.place is Place.TOP])
    if run.drawn_lanes:
        _add_lanes(picture, run)
    _add_words(picture, [section for section in report.sections if section.place is Place.MAIN])
    picture.height += _MARGIN_PX
    return picture


def _add_words(picture: Picture, sections: Sequence[Section]) -> None:
    for block in (block for section in sections for block in section.blocks):
        match block:
            case Sentence():
                picture.add_line(block.plain, INK if block.role in ("verdict", "plain") else DIM)
            case Heading():
                picture.add_line(f"{styled(block.text).plain}   {block.aside}")
            case Code():
                for line in block.lines:
                    picture.add_line(f"  {styled(line).plain}")
            case Findings():
                for number, entry in enumerate(block.entries, 1):
                    picture.add_line(f"{number}. {' · '.join([entry.title, *entry.facts])}: {entry.message}")


def _add_lanes(picture: Picture, run: Run) -> None:
    inks, width = _phase_inks(run), picture.width
    left = (
        _MARGIN_PX + int(_CHAR_PX * min(_LABEL_CHARS, max(len(lane.label) for lane in run.drawn_lanes))) + 8
    )
    axis, columns = Axis.folding(run), width - left - _MARGIN_PX
    first, last = axis.place(run.start_ns), axis.place(run.end_ns)
    edges_ns = axis.times_of(ints([first + (last - first) * x // columns for x in range(columns + 1)]))
    _add_ruler(picture, run, axis, edges_ns, left)
    row_px = min(26, max(4, _LANES_PX // len(run.drawn_lanes)))
    for number, lane in enumerate(run.drawn_lanes):
        if number % -(-FONT_PX // row_px) == 0:
            baseline = picture.height + max(row_px, FONT_PX) // 2 + 4
            picture.texts.append(Text(_MARGIN_PX, baseline, clip_label(lane.label, _LABEL_CHARS).rstrip()))
        picture.boxes += _lane_boxes(lane, edges_ns, inks, left, picture.height, row_px - 1 - row_px // 10)
        picture.height += row_px
    _add_legend(picture, run, inks)
    picture.height += _LINE_PX // 2


def _add_ruler(picture: Picture, run: Run, axis: Axis, edges_ns: Ints, left: int) -> None:
    def add_marks(marks: Sequence[tuple[int, str]], colour: str) -> None:
        picture.height += _LINE_PX
        free_x = 0.0
        for time_ns, label in marks:
            x = left + int(edges_ns.searchsorted(time_ns))
            if free_x <= x <= picture.width - len(label) * _CHAR_PX:
                picture.boxes.append((colour, [[x, picture.height - 12, 1, 16]]))
                picture.texts.append(Text(x + 4, picture.height, label, colour))
                free_x = x + (len(label) + 1) * _CHAR_PX

    picture.height += _LINE_PX // 2
    steps = step_bounds(run.step_spans).sort("start_ns").select("start_ns", "step").rows()
    if steps:
        add_marks([(start_ns, f"step {step}") for start_ns, step in steps], INK)
    least_ns = (axis.place(run.end_ns) - axis.place(run.start_ns)) * _TICK_PX // len(edges_ns)
    tick_ns = next(size for size in round_numbers() if size >= least_ns)
    bounds_ns = [run.start_ns, *(time_ns for fold in axis.folds for time_ns in fold), run.end_ns]
    marks = [
        (time_ns, instant(time_ns, tick_ns, run.end_ns))
        for start_ns, end_ns in zip(bounds_ns[::2], bounds_ns[1::2], strict=True)
        for time_ns in range(-(-start_ns // tick_ns) * tick_ns, end_ns, tick_ns) or [start_ns]
    ]
    add_marks(sorted([*marks, *((start_ns, "//") for start_ns, _ in axis.folds)]), DIM)
    picture.height += 8


def _lane_boxes(
    lane: Lane, edges_ns: Ints, inks: list[str], left: int, top: int, height: int
) -> Iterator[tuple[str, list[list[int]]]]:
    """Yields a lane's boxes by colour.

    Each column's bars are as high as the exact share of its captured time.
    """
    compute, comm, copy, idle = np.diff(lane.timeline.states_before(edges_ns))
    captured = compute + comm + copy + idle
    spans = lane.spans
    if not len(spans):
        return
    span = locate(spans.starts, spans.ends, (edges_ns[:-1] + edges_ns[1:]) // 2)
    nearest = spans.ends.searchsorted(edges_ns[:-1], "right").clip(max=len(spans) - 1)
    phase = spans.phase[np.where(span >= 0, span, nearest)]
    layers = [(IDLE_SHADE, captured), (COMM_SHADE, captured - idle), (COMPUTE_SHADE, compute)]
    for strength, time_ns in layers if lane.has_states else [(COMPUTE_SHADE, captured)]:
        heights = ints(np.rint(height * (time_ns / np.maximum(captured, 1))))
        starts = np.flatnonzero(np.diff(heights, prepend=-1) | np.diff(phase, prepend=NONE - 1))
        tall = heights[starts]
        boxes = np.stack(
            [left + starts, top + height - tall, np.diff(starts, append=len(phase)), tall], axis=1
        )
        for number in np.unique(phase[starts][tall > 0]).tolist():
            yield _shade(inks[number], strength), boxes[(tall > 0) & (phase[starts] == number)].tolist()


def _add_legend(picture: Picture, run: Run, inks: list[str]) -> None:
    shown = set(run.spans["phase"].unique())
    named = zip([*run.phases, None], inks, strict=True)
    rows = [[(_cut(short_name(name or "no phase"), 40), ink) for name, ink in named if name in shown][:40]]
    if run.has_states:
        shades = {"compute": COMPUTE_SHADE, "comm or copy": COMM_SHADE, "idle": IDLE_SHADE}
        rows.append([(name, _shade("#ffffff", strength)) for name, strength in shades.items()])
    picture.height += 4
    for entries in rows:
        x = picture.width
        for name, colour in entries:
            size = int(len(name) * _CHAR_PX) + 30
            if x + size > picture.width:
                x, picture.height = _MARGIN_PX, picture.height + _LINE_PX
            picture.boxes.append((colour, [[x, picture.height - 10, 11, 11]]))
            picture.texts.append(Text(x + 16, picture.height, name, DIM))
            x += size


_NOT_XML = {0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}  # loading has replaced the control characters
_MAX_PIXELS = 80_000_000
# Pillow's own font, the fallback, has little beyond ASCII.
_PLAIN_SIGNS = str.maketrans({"µ": "u", "×": "x", "–": "-", "…": "..."})


def write_svg(picture: Picture, file: BinaryIO) -> None:
    width, height = picture.width, picture.height
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="{FONT_PX}"'
        ' shape-rendering="crispEdges" xml:space="preserve">',
        f'<rect width="{width}" height="{height}" fill="{PAPER}"/>',
    ]
    for colour, boxes in picture.boxes:
        path = "".join(f"M{x} {y}h{wide}v{tall}h-{wide}z" for x, y, wide, tall in boxes)
        lines.append(f'<path fill="{colour}" d="{path}"/>')
    for x, y, text, colour in picture.texts:
        lines.append(f'<text x="{x}" y="{y}" fill="{colour}">{escape(text.translate(_NOT_XML))}</text>')
    file.write("\n".join([*lines, "</svg>\n"]).encode())


def write_png(picture: Picture, file: BinaryIO, scale: int) -> None:
    from PIL import Image, ImageDraw, ImageFont

    while scale > 1 and picture.width * picture.height * scale**2 > _MAX_PIXELS:
        scale -= 1
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont
    try:
        font, signs = ImageFont.truetype("DejaVuSans.ttf", FONT_PX * scale), {}
    except OSError:
        font, signs = ImageFont.load_default(FONT_PX * scale), _PLAIN_SIGNS
    image = Image.new("RGB", (picture.width * scale, picture.height * scale), PAPER)
    pen = ImageDraw.Draw(image)
    for colour, boxes in picture.boxes:
        for x, y, wide, tall in boxes:
            pen.rectangle((x * scale, y * scale, (x + wide) * scale - 1, (y + tall) * scale - 1), colour)
    for x, y, text, colour in picture.texts:
        pen.text((x * scale, y * scale), text.translate(signs), colour, font, anchor="ls")
    image.save(file, "PNG")
