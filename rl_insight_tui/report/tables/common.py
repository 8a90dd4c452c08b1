"""The tables of `summary` and `gaps`, and the columns that all tables share."""

import re

import polars as pl

from rl_insight_tui.base.text import duration, instant, percent
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.names import short_name, with_short_names
from rl_insight_tui.report.styled import ALERT, BLUE, DIM, PhaseColours, Styled
from rl_insight_tui.store.run import Run
from rl_insight_tui.store.schema import STATE_COLUMNS, STATES

NO_PHASE = "(no phase)"
_SHARE_BAR_CELLS = 12


def name_column(title: str, key: str, spare: int = 0) -> Column:
    return Column(
        title,
        lambda row: "-" if row[key] is None else str(row[key]),
        key,
        True,
        spare,
        keeps_end=key == "lane",
    )


def number_column(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, lambda row: "-" if row[key] is None else f"{row[key]:,}", key, spare=spare)


def time_column(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, lambda row: duration(row[key]), key, spare=spare)


def start_column(frame: pl.DataFrame, spare: int = 0) -> Column:
    last_ns = frame.select(pl.col("start_ns").max()).item() or 0
    return Column(
        "start", lambda row: instant(row["start_ns"], last_ns // 10**4, last_ns), "start_ns", spare=spare
    )


def step_column(inferred_key: str | None = None) -> Column:
    def text(row: Row) -> str:
        mark = "~" if inferred_key and row[inferred_key] else ""
        return "-" if row["step"] is None else f"{mark}{row['step']}"

    return Column("step", text, "step")


def phase_column(colours: PhaseColours) -> Column:
    def text(row: Row) -> Styled:
        return Styled(short_name(row["phase"] or NO_PHASE), colours.ink(row["phase"]))

    return Column("phase", text, "phase", is_text=True)


def state_columns(frame: pl.DataFrame) -> list[Column]:
    """Returns a column for each state's share, and none for a source that has no states."""

    def column(state: str, key: str) -> Column:
        def text(row: Row) -> str:
            return percent(row[key], sum(row[each] or 0 for each in STATE_COLUMNS))

        return Column(state, text, key, spare={"copy": 3, "compute": 1}.get(state, 0))

    return list(map(column, STATES, STATE_COLUMNS)) if frame["idle_ns"].count() else []


def _slowest_column(run: Run) -> Column:
    """Returns the column of each phase's slowest lane. A profiler that began late slows its own lane."""
    paths = {problem.path for problem in run.problems if problem.kind == "late_capture"}
    late = {lane.label for lane in run.lanes if paths and any(each.path in paths for each in lane.captures)}

    def text(row: Row) -> Styled:
        if row["slowest_lane"] is None or row["lanes"] < 2:
            return Styled("-", DIM)
        if not row["slowest_stands_out"]:
            return Styled("even", DIM)
        if row["slowest_lane"] in late:
            return Styled("unknown", DIM)
        return Styled(f"{row['slowest_lane']} +{duration(row['slowest_step_excess_ns'])}", ALERT)

    return Column("slowest", text, "slowest_step_excess_ns", is_text=True, keeps_end=True)


def phases_table(run: Run, frame: pl.DataFrame, account: pl.DataFrame | None = None) -> Table:
    """Returns the table of phases.

    Beside an account, a phase has the share of the step that it has there, and not of captured time.
    """
    colours = PhaseColours.of(run.phases)
    if account is not None:
        shares = account.group_by("pool", "phase").agg(pl.sum("share")).group_by("phase").agg(pl.max("share"))
        frame = frame.drop("share").join(
            shares, on="phase", how="left", nulls_equal=True, maintain_order="left"
        )

    def share_bar(row: Row) -> Styled:
        return Styled("■" * round((row["share"] or 0) * _SHARE_BAR_CELLS), colours.ink(row["phase"]))

    columns = [
        phase_column(colours),
        number_column("n", "count"),
        time_column("min", "min_ns"),
        time_column("median", "median_ns"),
        time_column("max", "max_ns"),
        *([_slowest_column(run)] if (frame["lanes"] > 1).any() else []),
        Column("share" if account is None else "of step", lambda row: percent(row["share"]), "share"),
        Column("", share_bar, is_text=True, spare=4),
        *state_columns(frame),
    ]
    return Table(frame, columns)


def spans_table(frame: pl.DataFrame, colours: PhaseColours) -> Table:
    took = Column("duration", lambda row: duration(row["end_ns"] - row["start_ns"]))
    lead = [name_column("lane", "lane"), step_column("step_inferred"), phase_column(colours)]
    return Table(frame, [*lead, start_column(frame), took, *state_columns(frame)])


def _lane_note(row: Row) -> str:
    return ", ".join(note for note, key in (("host-only", "host_only"), ("partial", "partial")) if row[key])


LANE_NOTE = Column("", _lane_note, is_text=True)


def lanes_table(frame: pl.DataFrame) -> Table:
    columns = [
        name_column("lane", "lane"),
        name_column("pool", "pool", spare=5),
        name_column("host", "host", spare=4),
        time_column("captured", "captured_ns"),
        time_column("work span", "work_span_ns", spare=2),
        *state_columns(frame),
        time_column("overlap", "overlap_ns", spare=2),
        LANE_NOTE,
    ]
    return Table(frame, columns)


def steps_table(frame: pl.DataFrame, colours: PhaseColours) -> Table:
    def phases(row: Row) -> Styled:
        return Styled.joined(
            "  ",
            (
                Styled(
                    f"{short_name(each['phase'])} {duration(each['duration_ns'])}",
                    colours.ink(each["phase"]),
                )
                for each in row["phases"] or ()
            ),
        )

    columns = [step_column("inferred"), time_column("duration", "duration_ns"), *state_columns(frame)[-1:]]
    columns.append(Column("phases, on the lane where each took longest", phases, is_text=True))
    return Table(frame, columns, "This run has no steps.")


def gaps_table(frame: pl.DataFrame, colours: PhaseColours, empty_note: str = "No idle gaps.") -> Table:
    def cause(row: Row) -> str:
        return with_short_names(None, row["cause"] or "-")

    columns = [
        time_column("idle", "duration_ns"),
        name_column("lane", "lane"),
        step_column(),
        phase_column(colours),
        start_column(frame),
        Column("cause", cause, "cause", is_text=True),
    ]
    return Table(frame, columns, empty_note)


def groups_table(frame: pl.DataFrame, title: str) -> Table:
    columns = [
        name_column(title, "name"),
        number_column("lanes", "lanes"),
        time_column("lane-time", "captured_ns"),
        *state_columns(frame),
        time_column("overlap", "overlap_ns", spare=2),
    ]
    return Table(frame, columns)


def gap_histogram_table(frame: pl.DataFrame) -> Table:
    idle_ns = int(frame["total_ns"].sum())

    def lengths(row: Row) -> str:
        low, high = (re.sub(r"\.0+ ", " ", duration(row[key])) for key in ("from_ns", "below_ns"))
        return f"{low} or more" if row["below_ns"] is None else f"{low} to {high}"

    columns = [
        Column("all gaps", lengths, is_text=True),
        number_column("count", "count"),
        time_column("total", "total_ns"),
        Column("of idle", lambda row: percent(row["total_ns"], idle_ns)),
        Column("", lambda row: "■" * round(_SHARE_BAR_CELLS * row["total_ns"] / idle_ns), is_text=True),
    ]
    return Table(frame.filter(pl.col("count") > 0), columns, "No idle gaps.")


NO_MODULES = "No nn.Module was called here. Modules are recorded only with stacks (with_stack=True)."
_BAR_CELLS = 10


def modules_table(frame: pl.DataFrame) -> Table:
    on_device = bool(frame["device_ns"].sum())
    key = "device" if on_device else "host"
    total_ns = int(frame[f"self_{key}_ns"].sum())

    def name(row: Row) -> Styled:
        return Styled.of(Styled("│ " * row["depth"], DIM), row["module"])

    def bar(row: Row) -> Styled:
        return Styled("■" * round(_BAR_CELLS * (row[f"{key}_ns"] or 0) / max(total_ns, 1)), BLUE)

    columns = [
        Column("module", name, "name", is_text=True),
        number_column("calls", "calls"),
        time_column("host", "host_ns"),
        time_column("self", "self_host_ns", spare=2 * on_device),
    ]
    if on_device:
        columns += [time_column("device", "device_ns"), time_column("self", "self_device_ns", spare=1)]
    columns.append(Column(f"of {key}", lambda row: percent(row[f"{key}_ns"], total_ns), f"{key}_ns"))
    return Table(frame, [*columns, Column("", bar, is_text=True, spare=3)], NO_MODULES)
