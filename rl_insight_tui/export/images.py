"""Draws a picture as SVG or PNG."""

from html import escape
from typing import BinaryIO

from rl_insight_tui.export.picture import FONT_PX, PAPER, Picture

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
