"""Scores the findings on seeded simulated runs: python -m tests.sweep --first 1000 --runs 240"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from rl_insight_tui.base.machine import limit_threads

REQUIRED_SHARE = 0.98


def scored(scenario):
    from tests.sweep.score import score

    with tempfile.TemporaryDirectory() as folder:
        os.environ["RL_INSIGHT_TUI_CACHE"] = str(Path(folder, "cache"))
        return score(scenario, Path(folder, "profile"))


def slight(args):
    from tests.sweep.scenarios import SLIGHT_FACTORS, slight_scenario

    print("slower by  runs  named first  innocent blamed")
    seeds, unjust = range(args.first, args.first + args.runs), 0
    for factor in SLIGHT_FACTORS:
        results = [scored(slight_scenario(seed, factor, args.max_ranks)) for seed in seeds]
        named, blamed = (
            sum(each.named_first for each in results),
            sum(each.blames_innocent for each in results),
        )
        print(f"{factor - 1:>9.0%}{len(results):>6}{named:>13}{blamed:>17}", flush=True)
        unjust += blamed
    return int(unjust > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=240)
    parser.add_argument("--max-ranks", type=int, default=128)
    parser.add_argument("--slight", action="store_true", help="report how slight a straggler is still found")
    args = parser.parse_args()
    limit_threads()
    sys.path.insert(0, str(Path(__file__).parents[2] / "sample_traces"))
    from tests.sweep.scenarios import CASES, case_of, scenario_of

    if args.slight:
        return slight(args)
    runs, right, unjust, wordy, sizes = (Counter() for _ in range(5))
    for seed in range(args.first, args.first + args.runs):
        scenario, case = scenario_of(seed, args.max_ranks), case_of(seed)
        result = scored(scenario)
        runs[case] += 1
        right[case] += result.named_first
        unjust[case] += result.blames_innocent
        wordy[case] += result.says_more
        sizes[scenario.ranks] += 1
        if result.blames_innocent or result.says_more or not result.named_first:
            print(f"seed {seed}: {scenario}")
            for finding in result.found:
                print(
                    f"  {finding.kind} {finding.steps} {finding.phase} {finding.share:.1%}: {finding.message}"
                )
            sys.stdout.flush()
    print(f"{'planted':<14}runs  named first  innocent blamed  extra findings")
    for case in dict.fromkeys(CASES):
        print(f"{case:<14}{runs[case]:>4}{right[case]:>13}{unjust[case]:>17}{wordy[case]:>16}")
    print("runs by ranks:", dict(sorted(sizes.items())))
    faulty = runs.total() - runs["healthy"]
    named = right.total() - right["healthy"]
    print(f"named first in {named} of {faulty} runs with a fault")
    return int(named < REQUIRED_SHARE * faulty or unjust["healthy"] > 0)


if __name__ == "__main__":
    sys.exit(main())
