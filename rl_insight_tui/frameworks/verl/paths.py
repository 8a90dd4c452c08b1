"""How verl names its ranges, files and folders."""

import re
from dataclasses import replace
from pathlib import PurePath

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.numbers import whole_number
from rl_insight_tui.base.text import printable
from rl_insight_tui.frameworks.framework import NUMBER, PathFacts
from rl_insight_tui.frameworks.phases import ROLLOUT, STAGES

# Up to verl 0.9.0 a range is named after the worker's method, and from 0.9.1 after the label.
METHOD_PHASES = {
    "generate_sequences": ROLLOUT,
    "compute_log_prob": "actor_compute_log_prob",
    "compute_ref_log_prob": "ref_compute_log_prob",
    "update_actor": "actor_update",
    "update_critic": "critic_update",
    "critic_compute_values": "compute_values",
}
_WORKERS = "actor-rollout-ref|actor-rollout|actor|rollout|ref|critic|reward|teacher|[a-z]+-model"
_VERL = regex(
    rf"(?:(?P<labels>.*?)_)??(?:step(?P<step>{NUMBER})_)?rank(?P<rank>{NUMBER})(?:-of-(?P<world>{NUMBER}))?"
    rf"(?P<place>_tp\d+[-a-z\d]*)?_pid(?P<pid>{NUMBER})_\d{{17}}(?:_(?:part|cycle)(?P<part>{NUMBER})|_mb(?P<batch>{NUMBER}))?"
)
_OLD_VERL = regex(
    rf"(?:.*_)?prof_rank-(?P<rank>{NUMBER})(?:_(?P<pid>{NUMBER})_\d+)?|prof_start_.*_rank_(?P<r>{NUMBER})"
)
_WORKER_AND_SCOPE = regex(rf"(?:(?P<worker>{_WORKERS})(?:_|$))?(?P<scope>.*)")
_PLACE = regex(rf"[-_]([a-z]+)({NUMBER})")
_WHOLE_STEP_SCOPES = ("", "e2e", "train")
_MINI_BATCH = regex(rf"mini_batch({NUMBER})")
_RELOCATED = regex(rf"rollout-replica(?P<replica>{NUMBER})(?:-globalrank(?P<rank>{NUMBER}))?_")
_REPLICA_FOLDER = regex(rf"(?:agent_loop_)?(.*?)_?rollout_replica_({NUMBER})")


def _stage(name: str) -> str | None:
    return name if name in STAGES else METHOD_PHASES.get(name)


def are_driver_ranges(names: set[str]) -> bool:
    """Whether a process with these ranges is the trainer's driver, whose timers Nsight records."""
    return not names.isdisjoint(("gen", "old_log_prob")) and not names.isdisjoint(("step", "update_actor"))


def driver_phase(timer: str) -> str:
    return timer if timer == "step" else f"{timer} (driver)"


def mini_batch_number(range_name: str) -> int | None:
    match = _MINI_BATCH.fullmatch(range_name)
    return int(match[1]) if match else None


def is_driver_generating(phase: str) -> bool:
    """For a phase of the driver's own lane, which only Nsight records."""
    return phase == driver_phase("gen")


def own_name(name: str) -> str:
    """Without what `relocate_results` puts before the name that an engine gave its file."""
    relocated = _RELOCATED.match(name)
    return name[relocated.end() :] if relocated else name


def read_name(name: str) -> PathFacts | None:
    if match := _VERL.match(name):
        labels = _WORKER_AND_SCOPE.fullmatch(match["labels"] or "")
        assert labels, "both parts are optional"
        worker, scope = labels["worker"], labels["scope"]
        if "_" in scope:  # labels have no underscores, so what precedes one is a worker that we do not know
            worker, scope = scope.rsplit("_", 1)
        scope = printable(scope.replace("-", "_"))
        place = dict(_PLACE.findall(match["place"] or ""))
        return PathFacts(
            rank=int(match["rank"]),
            world_size=whole_number(match["world"]),
            step=whole_number(match["step"]),
            stage=_stage(scope) or (scope if worker and scope not in _WHOLE_STEP_SCOPES else None),
            worker=worker and printable(worker),
            pid=int(match["pid"]),
            pipeline_stage=whole_number(place.get("pp")),
            data_parallel_rank=whole_number(place.get("dp")),
            continues_step=bool(whole_number(match["part"] or match["batch"])),
            is_window=bool(match["part"] or match["batch"]),
            looks_like_trace=True,
        )
    if match := _OLD_VERL.match(name):
        rank, pid = int(match["rank"] or match["r"]), whole_number(match["pid"])
        return PathFacts(rank=rank, pid=pid, looks_like_trace=True)
    return None


def read_folders(path: PurePath, facts: PathFacts) -> PathFacts:
    folders = [name.strip("/") for name in path.parts[-2:-5:-1]]
    replica = global_rank = None
    if relocated := _RELOCATED.match(path.name):
        replica, global_rank = int(relocated["replica"]), whole_number(relocated["rank"])
    elif folder := next(filter(None, map(_REPLICA_FOLDER.fullmatch, folders)), None):
        replica, facts = int(folder[2]), replace(facts, engine=printable(folder[1]) or None)
    if replica is not None:
        local_rank = facts.rank if facts.local_rank is None else facts.local_rank
        facts = replace(
            facts, replica=replica, rank=global_rank, local_rank=local_rank, stage=ROLLOUT, framework="verl"
        )
    elif folders and not facts.stage and (stage := _stage(folders[0].replace("-", "_"))):
        facts = replace(facts, stage=stage)
    if facts.step is None and folders[:1] == ["e2e"] and re.fullmatch(r"\d{1,6}", "".join(folders[1:2])):
        return replace(facts, step=int(folders[1]))  # verl 0.6.1 and 0.7.0 on Ascend
    return facts
