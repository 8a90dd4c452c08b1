"""Resources and model as one table, for `info` and the explorer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

import polars as pl

from rl_insight_tui.analysis.ray import actors as ray
from rl_insight_tui.analysis.resources import Group, Pool, Resources, resources
from rl_insight_tui.analysis.scope import Scope
from rl_insight_tui.base.text import duration, number_ranges, percent, plural
from rl_insight_tui.frameworks.phases import LEARNING, SAMPLING
from rl_insight_tui.frameworks.rllib.settings import BATCH, LEARNERS, MAIN, RUNNERS
from rl_insight_tui.frameworks.rllib.trial import Setting, Trial
from rl_insight_tui.report.document import Column, Row, Table
from rl_insight_tui.report.styled import ALERT, PLAIN, Styled
from rl_insight_tui.store.run import Run

_GROUPS_SHOWN = 4
_LINE_CELLS = 60  # what is left of 80 columns


class Line(NamedTuple):
    item: str
    text: str
    is_warning: bool = False


def resource_lines(run: Run, max_trials: int | None = None, scope: Scope | None = None) -> list[Line]:
    found = resources(run, scope)
    is_whole = scope is None or scope.is_whole
    # Settings stand beside a pool only when it is certain that they are its own.
    is_joined = is_whole and len(found.trials) == 1 and len(ray.trials(run)) == 1
    joined = [pool for pool in found.pools if is_joined and pool.configured_as]
    lines = [Line(f"pool {pool.name}", _use(pool)) for pool in found.pools if pool not in joined]
    alike: defaultdict[str, list[Trial]] = defaultdict(list)
    for trial in found.trials:
        alike[repr((trial.api_stack, trial.settings, trial.model))].append(trial)
    for trial, *others in list(alike.values())[:max_trials]:
        if len(found.trials) > 1:
            more = f", and {len(others):,} more like it" if others else ""
            lines.append(Line("trial", trial.path.rpartition("/")[2] + more))
        if others:  # they share the config, not the timers
            trial = replace(trial, phase_shares={})
        lines += [*_settings(trial, joined), *_model(trial)]
    if max_trials is not None and len(alike) > max_trials:
        lines.append(Line("trial", f"{plural(len(alike) - max_trials, 'other config')}; --json has them all"))
    if is_whole and (cost := ray.overhead(run)):
        lines.append(Line("Ray overhead", cost.describe()))
    if is_whole and (took_ns := ray.start_up_ns(run)):
        lines.append(Line("start-up", f"{duration(took_ns)}, left out of the shares here"))
    return [*lines, *_layout(found)]


def resources_table(lines: Sequence[Line]) -> Table:
    def text(row: Row) -> Styled:
        return Styled(row["text"], ALERT if row["is_warning"] else PLAIN)

    schema = {"item": pl.String, "text": pl.String, "is_warning": pl.Boolean}
    columns = [
        Column("resource", lambda row: row["item"], is_text=True),
        Column("what was asked for, and its use", text, is_text=True),
    ]
    return Table(pl.DataFrame(lines, schema, orient="row"), columns, "The files name no resources.")


def _use(pool: Pool) -> str:
    if pool.busy_share is None:
        return plural(pool.lanes, "lane")
    busy, computing = percent(pool.busy_share), percent(pool.compute_share)
    return f"{plural(pool.lanes, 'lane')}, busy {busy}" + (
        f" (compute {computing})" if computing != busy else ""
    )


def _written(setting: Setting) -> str:
    return f"{setting.key.lstrip('_')}={setting.value}"


def _packed(texts: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for text in texts:
        if lines and len(lines[-1]) + len(text) + 2 <= _LINE_CELLS:
            lines[-1] += f"  {text}"
        else:
            lines.append(text)
    return lines


def _settings(trial: Trial, pools: list[Pool]) -> Iterator[Line]:
    for item, count_name, phase in (
        (RUNNERS, "num_env_runners", SAMPLING),
        (LEARNERS, "num_learners", LEARNING),
        (MAIN, None, None),
        (BATCH, None, None),
    ):
        asked = trial.value(count_name) if count_name else None
        uses = [f"{pool.name}: {_use(pool)}" for pool in pools if pool.configured_as == item]
        if asked == 0 or (item == LEARNERS and trial.api_stack == "old"):
            uses = uses or [f"none: {phase} runs in the main process"]
        if phase in trial.phase_shares:
            uses.append(f"by the timers, {phase} takes {percent(trial.phase_shares[phase])} of the time")
        own = [each for each in trial.settings if each.applies_to == item and not each.no_effect]
        if item == LEARNERS and trial.api_stack == "old":
            own = []
        texts = [*uses, *_packed(map(_written, own))]
        yield from (Line("" if index else item, text) for index, text in enumerate(texts))
        seen = sum(pool.lanes for pool in pools if pool.configured_as == item)
        if pools and isinstance(asked, int) and seen != asked and trial.api_stack:
            yield Line("", f"asked for {asked:,}, and the timeline has {seen:,}", True)
    for setting in trial.settings:
        if setting.no_effect:
            yield Line("no effect", f"{_written(setting)}: {setting.no_effect}", True)


def _model(trial: Trial) -> Iterator[Line]:
    model = trial.model
    texts = [f"{model.parameters:,} trainable parameters"] if model.parameters else []
    if len(model.module_parameters) > 1:
        texts.append("  ".join(f"{name}: {count:,}" for name, count in model.module_parameters.items()))
    if model.layers:
        texts += _packed(f"{key}={value}" for key, value in model.layers.items())
    if model.custom:
        texts.append(f"custom, so the layers may differ: {model.custom}")
    if texts and not model.parameters:
        where = "only the new API stack reports one" if trial.api_stack == "old" else "result.json has it"
        texts.append(f"no parameter count: {where}")
    yield from (Line("" if index else "model", text) for index, text in enumerate(texts))


def _layout(found: Resources) -> Iterator[Line]:
    if found.world_size:
        yield Line("world size", f"{found.world_size:,}")
    elif ranks := list(chain(*(h.ranks for h in found.hosts), *(g.ranks for g in found.groups))):
        yield Line("world size", f"not stated; at least {max(ranks) + 1:,}")
    for (in_replica, size), own in groupby(found.groups, lambda group: (group.in_replica, len(group.ranks))):
        yield Line("engine groups" if in_replica else "groups", _describe_groups(list(own), size))
    for host in found.hosts:
        facts = [
            f"rank{'s' if len(host.ranks) > 1 else ''} {_ranks(host.ranks)}"
            if host.ranks
            else plural(host.lanes, "lane")
        ]
        facts += [f"{plural(count, 'lane')} on {device}" for device, count in host.devices.items()]
        if host.name or host.devices:
            yield Line(f"host {host.name or '(unnamed)'}", ", ".join(facts))


def _describe_groups(groups: list[Group], size: int) -> str:
    # torch only numbers its groups, but Ascend may say what each is for.
    names = sorted({name for group in groups for name in group.names if not name[-1:].isdigit()})
    shown = " | ".join(_ranks(group.ranks) for group in groups[:_GROUPS_SHOWN])
    more = " | …" if len(groups) > _GROUPS_SHOWN else ""
    named = f" ({', '.join(names[:_GROUPS_SHOWN])})" if names else ""
    return f"{len(groups):,} × {plural(size, 'rank')}{named}: {shown}{more}"


def _ranks(ranks: list[int]) -> str:
    pieces = number_ranges(ranks).split(",")
    return ",".join(pieces if len(pieces) <= 6 else [*pieces[:3], "…", pieces[-1]])
