"""The parts of an HTML report. Every text goes through `escape`, since names come from the input."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files

import polars as pl
from rich.style import Style
from rich.text import Text

from rl_insight_tui.analysis.account.totals import by_cause
from rl_insight_tui.base.text import duration, percent
from rl_insight_tui.render.account import cause_text
from rl_insight_tui.render.names import undecorated
from rl_insight_tui.render.palette import short_name
from rl_insight_tui.render.tables.table import Table

GREY = "#8a8a8a"
_WIDTH, _HEIGHT, _LEFT, _BELOW = 600, 200, 64, 20
_BARS_NAMED = 8  # with more, only the first and the last step are
_MAX_BARS = 300  # more steps are shown by the longest of each group, so that no spike is lost
_TIMES_THE_USUAL = 3  # a longer step is cut off and marked, or it would flatten the rest

Part = tuple[str, float, str]  # a name, a time in nanoseconds, and a colour


def resource(name: str) -> str:
    return (files("rl_insight_tui.export") / name).read_text("utf-8")


def paragraph(text: str, style: str = "dim") -> str:
    return f'<p class="{style}">{escape(text)}</p>'


def section(title: str, *content: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{''.join(content)}</section>"


def side_by_side(sections: Iterable[str], style: str = "panes") -> str:
    return f'<div class="{style}">{"".join(sections)}</div>'


def _ink(text: Text) -> str:
    """The colour that the terminal gives the whole text, if any."""
    colour = text.style.color if isinstance(text.style, Style) else None
    return colour.get_truecolor().hex if colour else ""


def table(shown: Table, max_rows: int = 15) -> str:
    def cell(tag: str, text: Text, is_text: bool) -> str:
        plain, ink = escape(text.plain.rstrip()), _ink(text)
        marks = f' class="text" title="{plain}"' * is_text + f' style="color:{ink}"' * bool(ink)
        return f"<{tag}{marks}>{plain}</{tag}>"

    columns = [column for column in shown.columns if column.title]
    rows = [[cell("th", Text(column.title), column.is_text) for column in columns]]
    for row in shown.frame.head(max_rows).iter_rows(named=True):
        rows.append([cell("td", column.cell(row), column.is_text) for column in columns])
    more = paragraph(f"and {len(shown) - max_rows:,} more") if len(shown) > max_rows else ""
    return f"<table>{''.join('<tr>' + ''.join(cells) for cells in rows)}</table>{more}"


def stacked_bar(label: str, parts: Sequence[Part], full_ns: float) -> str:
    whole_ns = sum(time_ns for _, time_ns, _ in parts)

    def part(name: str, time_ns: float, colour: str) -> str:
        width, share = 100 * time_ns / max(full_ns, 1), percent(time_ns, whole_ns)
        labels = (f"{undecorated(name)} {share}", f"{short_name(name)} {share}", share)
        text = escape(next((each for each in labels if width >= 0.7 * (len(each) + 1)), ""))
        title = escape(f"{name}: {duration(time_ns)} ({share})")
        return (
            f'<span style="width:{width:.3f}%;background:{colour}" title="{title}">{text or "&nbsp;"}</span>'
        )

    pieces = "".join(part(*each) for each in parts if each[1] > 0)
    return f'<div class="stack"><b>{escape(label)} {duration(whole_ns)}</b><div>{pieces}</div></div>'


def cause_parts(account: pl.DataFrame) -> list[Part]:
    """One pool's ACCOUNT rows, in the colours that the terminal gives them."""
    return [
        (cause, time_ns, _ink(cause_text(cause)) or GREY)
        for cause, time_ns in by_cause(account).select("cause", "time_ns").rows()
    ]


def key(inks: Mapping[str, str]) -> str:
    entries = (
        f'<span><i style="background:{ink}"></i>{escape(undecorated(name))}</span> '
        for name, ink in inks.items()
    )
    return f'<p class="key dim">{"".join(entries)}</p>'


def _chart(
    marks: str, steps: Sequence[int], top: str, bottom: str, width: int, height: int, has_bars: bool = False
) -> str:
    labels = [(_LEFT - 6, 12, "end", top), (_LEFT - 6, height, "end", bottom)]
    if has_bars and len(steps) <= _BARS_NAMED:
        wide = (width - _LEFT) / len(steps)
        labels += [
            (round(_LEFT + (at + 0.45) * wide), height + 16, "middle", f"step {step}")
            for at, step in enumerate(steps)
        ]
    else:
        labels += [
            (_LEFT, height + 16, "start", f"step {steps[0]}"),
            (width, height + 16, "end", str(steps[-1])),
        ]
    texts = "".join(
        f'<text x="{x}" y="{y}" text-anchor="{at}">{escape(text)}</text>' for x, y, at, text in labels
    )
    return f'<svg role="img" width="{width}" viewBox="0 0 {width} {height + _BELOW}">{marks}{texts}</svg>'


def chart_top_ns(by_step: pl.DataFrame) -> int:
    took_ns = pl.col("duration_ns")
    return int(
        by_step.select(took_ns.filter(took_ns <= _TIMES_THE_USUAL * took_ns.median()).max()).item() or 1
    )


def step_chart(by_step: pl.DataFrame, inks: Mapping[str, str], top_ns: int) -> str:
    """`by_step` has the rows of `summary --by step`."""
    group = pl.int_range(pl.len()) * _MAX_BARS // pl.max_horizontal(pl.len(), _MAX_BARS)
    rows = by_step.filter(pl.col("duration_ns") == pl.max("duration_ns").over(group)).head(_MAX_BARS)
    took_ns = pl.col("duration_ns")
    wide, marks = (_WIDTH - _LEFT) / len(rows), []
    for number, (step, whole_ns, phases) in enumerate(rows.select("step", "duration_ns", "phases").rows()):
        parts = [(each["phase"], each["duration_ns"]) for each in phases or ()]
        timed_ns = sum(time_ns for _, time_ns in parts)
        # Pools that work side by side have more phase time than the step is long.
        scale = _HEIGHT * min(whole_ns, top_ns) / top_ns / max(whole_ns, timed_ns, 1)
        x, y = _LEFT + number * wide, float(_HEIGHT)
        for name, time_ns in [*parts, ("no phase", max(0, whole_ns - timed_ns))]:
            y -= time_ns * scale
            title = escape(f"step {step} ({duration(whole_ns)}): {name} {duration(time_ns)}")
            box = f'x="{x:.1f}" y="{y:.1f}" width="{0.9 * wide:.2f}" height="{time_ns * scale:.1f}"'
            marks.append(f'<rect {box} fill="{inks.get(name, GREY)}"><title>{title}</title></rect>')
        if whole_ns > top_ns:
            marks.append(f'<text x="{x + wide / 2:.1f}" y="10" text-anchor="middle" fill="#fff">▲</text>')
    cut = rows.filter(took_ns > top_ns).top_k(3, by="duration_ns").select("step", "duration_ns").rows()
    note = (
        paragraph("▲ cut off: " + ", ".join(f"step {s} took {duration(ns)}" for s, ns in cut)) if cut else ""
    )
    return (
        _chart("".join(marks), by_step["step"].to_list(), duration(top_ns), "0", _WIDTH, _HEIGHT, True) + note
    )


def line_chart(steps: Sequence[int], values: Sequence[float | None], text: Callable[[float], str]) -> str:
    points = pl.DataFrame({"step": steps, "value": values}, {"step": pl.Int64, "value": pl.Float64})
    points = points.filter(pl.col("value").is_finite())
    if len(points) < 2:
        return ""
    low, high = points.select(low=pl.min("value"), high=pl.max("value")).row(0)
    width, height = _WIDTH // 2, _HEIGHT // 2
    x = _LEFT + (pl.col("step") - steps[0]) / max(steps[-1] - steps[0], 1) * (width - _LEFT)
    y = height - (pl.col("value") - low) / ((high - low) or 1) * (height - 2)
    # Each column keeps its lowest and highest point, however many steps fall in it.
    columns = points.group_by(x=x.round()).agg(low=y.max(), high=y.min()).sort("x")
    path = " ".join(f"{at:.0f},{one:.1f} {at:.0f},{other:.1f}" for at, one, other in columns.rows())
    line = f'<polyline points="{path}" fill="none" stroke="#5fafff" stroke-width="1.5"/>'
    return _chart(line, steps, text(high), text(low), width, height)
