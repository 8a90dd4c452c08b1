"""rl-insight's two command lines, turned into an `export`. docs/guides/rl-insight.md maps them."""

import argparse
import re
from pathlib import Path

from rl_insight_tui.base.memo import regex
from rl_insight_tui.cli.arguments import numbers

_FLAG_OF_KEY = {
    "input.path": "--input-path",
    "input.rank_list": "--rank-list",
    "output.path": "--output-path",
    "timeline.parser.type": "--profiler-type",
    "timeline.visualizer.type": "--vis-type",
    "timeline.visualizer.width": "--width",
    "timeline.visualizer.scale": "--scale",
    "pipeline.type": "--pipeline-type",
    "preset": "--preset",
}
_KEY = regex(r"((?:input|output|timeline|heatmap|memory|pipeline)\.[a-z_.]+|preset|config_path)=(.*)", re.S)
_QUOTES = "\"'"
_FLAG = regex(r"--(input-path|profiler-type|output-path|vis-type|rank-list)(=|$)")
_OTHER_VIEWS = {
    "heatmap": "experts",
    "gmm": "experts",
    "gmm_heatmap": "experts",
    "memory": "memory",
    "memory_html": "memory",
}


def is_its_spelling(argv: list[str]) -> bool:
    return any(_FLAG.match(word) or _KEY.fullmatch(word) for word in argv)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rl-insight-tui",
        description="Write rl_timeline.html, as rl-insight does. Other flags are those of `export`.",
        epilog="example: rl-insight-tui --input-path outputs/profile --output-path report",
        allow_abbrev=False,
    )
    parser.add_argument("--input-path", required=True, metavar="PATH", help="or input.path=PATH")
    parser.add_argument(
        "--output-path", type=Path, default="output", metavar="FOLDER", help="default: output"
    )
    parser.add_argument("--vis-type", default="html", metavar="{html,png}")
    parser.add_argument("--rank-list", default="all", metavar="LIST", help="all, or such as 0,1,2")
    parser.add_argument("--profiler-type", metavar="TYPE", help="not needed, since formats are detected")
    parser.add_argument("--width", type=int, default=2000, help=argparse.SUPPRESS)
    parser.add_argument("--scale", type=int, default=2, help=argparse.SUPPRESS)
    for unused in ("--input-type", "--data-type", "--pipeline-type", "--preset"):
        parser.add_argument(unused, help=argparse.SUPPRESS)
    return parser


def run(argv: list[str], export: argparse.ArgumentParser) -> int:
    parser, flags = _parser(), []

    def refuse_other_view(name: str | None) -> None:
        if command := _OTHER_VIEWS.get(name or ""):
            parser.error(f"only the timeline is written this way; use `{parser.prog} {command} PATH`")

    for word in argv:
        if not (pair := _KEY.fullmatch(word)):
            flags.append(word)
            continue
        refuse_other_view(pair[1].partition(".")[0])
        if pair[1] not in _FLAG_OF_KEY:
            parser.error(f"{pair[1]} is not supported; these are: {', '.join(_FLAG_OF_KEY)}")
        flags.append(f"{_FLAG_OF_KEY[pair[1]]}={pair[2].strip(_QUOTES)}")
    old, rest = parser.parse_known_args(flags)
    for name in (old.preset, old.profiler_type, old.vis_type):
        refuse_other_view(name)
    if old.vis_type not in ("html", "png"):
        parser.error(f"the timeline is written as html or png, not {old.vis_type!r}")
    if not (400 <= old.width <= 10_000 and 1 <= old.scale <= 8):
        parser.error("the width must be from 400 to 10000, and the scale from 1 to 8")
    output = old.output_path / f"rl_timeline.{old.vis_type}"
    args = export.parse_args([f"--output={output}", *rest, "--", old.input_path])
    args.width_px, args.scale = old.width, old.scale
    if old.rank_list != "all":
        try:
            args.ranks = numbers(old.rank_list.strip("[]"))
        except argparse.ArgumentTypeError as error:
            parser.error(f"the rank list: {error}")
    return int(args.run(args))
