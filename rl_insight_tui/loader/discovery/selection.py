"""Skips the sources whose path shows that a filter would discard them."""

from bisect import bisect_right
from collections import defaultdict

from rl_insight_tui.frameworks.framework import PathFacts
from rl_insight_tui.frameworks.phases import MINI_BATCH_STAGES
from rl_insight_tui.frameworks.registry import known_stage, phases_named
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.loader.options import LoadOptions


def select(sources: list[Source], options: LoadOptions) -> list[Source]:
    if not options.filters or options.run:  # runs are numbered over all the files
        return sources
    facts = [source.facts for source in sources]
    # Unnumbered steps and rollout captures are placed by the training captures around them. One
    # rank is therefore read whole, or a filter would change the steps of what it keeps.
    needs_guide = any(fact.step is None and (fact.stage or fact.rank is not None) for fact in facts)
    # Whether a file's updates are steps, or the rounds of one, also shows only beside the next file.
    needs_guide |= bool(options.steps) and any(fact.step is not None and not fact.stage for fact in facts)
    files_of_rank: defaultdict[int, int] = defaultdict(int)
    for fact in facts:
        if fact.rank is not None and fact.replica is None:
            files_of_rank[fact.rank] += 1
    guide = None
    if needs_guide and files_of_rank:
        guide = max(
            files_of_rank, key=lambda r: (files_of_rank[r], not options.ranks or r in options.ranks, -r)
        )
    named_steps: defaultdict[tuple[int | None, str | None], set[int]] = defaultdict(set)
    for fact in facts:
        if fact.step is not None:
            named_steps[fact.rank, fact.worker].add(fact.step)
    in_order = {process: sorted(steps) for process, steps in named_steps.items()}
    return [
        source
        for source, fact in zip(sources, facts, strict=True)
        if (guide is not None and fact.rank == guide)
        or _may_match(fact, options, in_order.get((fact.rank, fact.worker), []))
    ]


def _may_match(fact: PathFacts, options: LoadOptions, named_steps: list[int]) -> bool:
    if options.ranks and fact.rank is not None and fact.rank not in options.ranks:
        return False
    if options.steps and fact.step is not None:
        # A file of continuous steps is named after its first, and runs until the next file's.
        later = named_steps[bisect_right(named_steps, fact.step) :]
        stop = fact.step + 1 if fact.stage else later[0] if later else None
        if not options.steps.any_within(fact.step, stop):
            return False
    if options.phase_rules:  # they outrank the path
        return True
    if options.phases and fact.stage and known_stage(fact.stage) and fact.stage not in MINI_BATCH_STAGES:
        return fact.stage in phases_named(options.phases)
    return True
