"""Write a capture as an analysed `*_ascend_pt` folder."""

import json
from pathlib import Path

from .ascend_db import database_bytes
from .ascend_names import group_name
from .ascend_text import trace_view_bytes
from .events import Capture
from .scenario import Scenario


def write_ascend(scenario: Scenario, capture: Capture, folder: Path) -> None:
    process = capture.process
    export = _export_type(scenario, capture)
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True, exist_ok=True)
    if export == "db":
        path = output / f"ascend_pytorch_profiler_{process.own_rank}.db"
        path.write_bytes(database_bytes(scenario, capture))
    else:
        (output / "trace_view.json").write_bytes(trace_view_bytes(scenario, capture))

    info = {
        "config": {
            "common_config": {
                "activities": ["ProfilerActivity.CPU", "ProfilerActivity.NPU"],
                "record_shapes": True,
            },
            "experimental_config": {
                "_profiler_level": "Level0",
                "_msprof_tx": process.replica is None,
                "_export_type": export,
            },
        },
        "end_info": {"collectionTimeEnd": capture.end_ns},
        "rank_id": process.own_rank,
    }
    groups = {
        group_name(process, group): {
            "group_name": group.description,
            "group_rank": group.ranks.index(process.own_rank),
            "global_ranks": group.ranks,
        }
        for group in process.groups
    }
    metadata = {"ENV_VARIABLES": {"HCCL_ALGO": ""}, "parallel_group_info": groups}
    (folder / f"profiler_info_{process.own_rank}.json").write_bytes(json.dumps(info, indent=4).encode())
    (folder / "profiler_metadata.json").write_bytes(json.dumps(metadata).encode())


def _export_type(scenario: Scenario, capture: Capture) -> str:
    if scenario.ascend_export != "mixed":
        return scenario.ascend_export
    return "db" if capture.process.replica is None and scenario.version != "0.6.1" else "text"
