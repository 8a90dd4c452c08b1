"""What a capture's path says about it: the naming rules of verl, its engines, slime and NeMo-RL."""

import re
from dataclasses import dataclass, replace
from pathlib import PurePath

from rl_insight_tui.base.text import printable
from rl_insight_tui.formats.nsight_report import export_beside
from rl_insight_tui.formats.stages import ROLLOUT, known_stage


@dataclass(frozen=True)
class PathFacts:
    rank: int | None = None  # global
    world_size: int | None = None
    step: int | None = None
    stage: str | None = None
    worker: str | None = None
    host: str | None = None
    pid: int | None = None
    engine: str | None = None  # names a second group of replicas, such as a reward model's
    replica: int | None = None
    local_rank: int | None = None  # within a rollout engine
    engine_copy: int | None = None  # an engine's data-parallel index
    continues_step: bool = False  # a later part of a capture that was written in several files
    skip_reason: str | None = None
    looks_like_trace: bool = False


_N = r"\d{1,9}"
_WORKERS = "actor-rollout-ref|actor-rollout|actor|rollout|ref|critic|reward|teacher|[a-z]+-model"
_VERL = re.compile(
    rf"(?:(?P<labels>.*?)_)??(?:step(?P<step>{_N})_)?rank(?P<rank>{_N})(?:-of-(?P<world>{_N}))?"
    rf"(?:_tp\d+[-a-z\d]*)?_pid(?P<pid>{_N})_\d{{17}}(?:_(?:part|cycle)(?P<part>{_N})|_mb(?P<batch>{_N}))?"
)
_OLD_VERL = re.compile(
    rf"(?:.*_)?prof_rank-(?P<rank>{_N})(?:_(?P<pid>{_N})_\d+)?|prof_start_.*_rank_(?P<r>{_N})"
)
_WORKER_AND_SCOPE = re.compile(rf"(?:(?P<worker>{_WORKERS})(?:_|$))?(?P<scope>.*)")
_WHOLE_STEP_SCOPES = ("", "e2e", "train")
_RELOCATED = re.compile(rf"rollout-replica(?P<replica>{_N})(?:-globalrank(?P<rank>{_N}))?_")
_REPLICA_FOLDER = re.compile(rf"(?:agent_loop_)?(.*?)_?rollout_replica_({_N})")
_STEP_FOLDER = re.compile(rf"(?:global_)?step[_-]?({_N})")
_HOST_AND_PID = re.compile(rf"(?P<host>.+)_(?P<pid>{_N})(?:\.\d+\.pt\.trace|_\d{{17}}_ascend_pt)")
_ANY_RANK = re.compile(rf"(?<![a-z])rank[-_]?({_N})(?!\d)|-TP-({_N})")
_ENGINE_COPY = re.compile(rf"-DP-({_N})|(?<![a-z])dp({_N})_pp")
_SLIME = re.compile(rf"train_(?P<target>overall|actor|log_probs)_rank_(?P<rank>{_N})\.")
_SLIME_STAGES = {"actor": "actor_update", "log_probs": "actor_compute_log_prob"}
_NEMO = re.compile(rf"(?P<worker>\w+_worker(?:_v\d)?)_(?P<step>{_N})[:_-]{_N}_\d+\.(?:nsys-rep|sqlite|jsonl)")
_TRACE_NAME = re.compile(
    r"\.trace\.json|\.json\.(?:gz|zst)|_ascend_pt$|^trace_view\.json|^ascend_pytorch_profiler"
    r"|\.nsys-rep$|\.qdrep$|worker_process_\d+[.\d]*\.(?:sqlite|jsonl)|^traces-r\d+\.jsonl"
)


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)


def _first_number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(match[match.lastindex or 0]) if match else None


def read_path(path: PurePath) -> PathFacts:
    """`path` is a trace file or an `*_ascend_pt` folder, and should be absolute."""
    if export := export_beside(path):
        return PathFacts(skip_reason=f"its export, {printable(export)}, is read instead")
    name, replica, global_rank = path.name, None, None
    if relocated := _RELOCATED.match(name):
        name, replica = name[relocated.end() :], int(relocated["replica"])
        global_rank = _number(relocated["rank"])
    folders = [folder.name for folder in list(path.parents)[:3]]
    facts = _read_name(name)
    if replica is None and (folder := next(filter(None, map(_REPLICA_FOLDER.fullmatch, folders)), None)):
        replica, facts = int(folder[2]), replace(facts, engine=printable(folder[1]) or None)
    if replica is not None:
        local_rank = facts.rank if facts.local_rank is None else facts.local_rank
        facts = replace(facts, replica=replica, rank=global_rank, local_rank=local_rank, stage=ROLLOUT)
    else:
        stage = facts.stage or (known_stage(folders[0].replace("-", "_")) if folders else None)
        facts = replace(facts, stage=stage)
    return facts if facts.step is not None else replace(facts, step=_step_of_folders(folders))


def _read_name(name: str) -> PathFacts:
    if name.startswith("._"):
        return PathFacts(skip_reason="macOS metadata")
    if ".async_llm." in name:
        return PathFacts(skip_reason="vLLM's front end, which runs no model")
    if name.startswith("merged-") and ".trace.json" in name:
        return PathFacts(skip_reason="SGLang's merged copy of the per-rank files")
    if match := _VERL.match(name):
        labels = _WORKER_AND_SCOPE.fullmatch(match["labels"] or "")
        assert labels, "both parts are optional"
        worker, scope = labels["worker"], labels["scope"]
        if "_" in scope:  # labels have no underscores, so what precedes one is a worker that we do not know
            worker, scope = scope.rsplit("_", 1)
        scope = printable(scope.replace("-", "_"))
        stage = known_stage(scope) or (scope if worker and scope not in _WHOLE_STEP_SCOPES else None)
        return PathFacts(
            rank=int(match["rank"]),
            world_size=_number(match["world"]),
            step=_number(match["step"]),
            stage=stage,
            worker=worker and printable(worker),
            pid=int(match["pid"]),
            continues_step=bool(_number(match["part"] or match["batch"])),
            looks_like_trace=True,
        )
    if match := _SLIME.match(name):
        return PathFacts(
            rank=int(match["rank"]), stage=_SLIME_STAGES.get(match["target"]), looks_like_trace=True
        )
    if match := _NEMO.match(name):
        if name.startswith(("vllm", "sglang")):  # an engine, which may or may not share the trainers' devices
            return PathFacts(replica=0, looks_like_trace=True)
        return PathFacts(worker=printable(match["worker"]), step=int(match["step"]), looks_like_trace=True)
    if match := _OLD_VERL.match(name):
        return PathFacts(
            rank=int(match["rank"] or match["r"]), pid=_number(match["pid"]), looks_like_trace=True
        )
    # Other producers' ranks may count within an engine, so the content gets the last word.
    local_rank = _first_number(_ANY_RANK, name)
    process = _HOST_AND_PID.match(name) if local_rank is None else None
    return PathFacts(
        host=printable(process["host"]) if process else None,
        pid=int(process["pid"]) if process else None,
        local_rank=local_rank,
        engine_copy=_first_number(_ENGINE_COPY, name),
        looks_like_trace=bool(_TRACE_NAME.search(name)),
    )


def _step_of_folders(folders: list[str]) -> int | None:
    if folders[:1] == ["e2e"] and len(folders) > 1 and re.fullmatch(r"\d{1,6}", folders[1]):
        return int(folders[1])  # verl 0.6.1 and 0.7.0 on Ascend
    return next((int(match[1]) for match in map(_STEP_FOLDER.fullmatch, folders[:2]) if match), None)
