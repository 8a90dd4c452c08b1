from pathlib import PurePath

import pytest

from rl_insight_tui.loader.discovery.walk import read_path
from tests.traces import STAMP

WHO = f"rank3-of-8_pid12_{STAMP}"
REPLICA = "agent_loop_rollout_replica_2"
GEN = "rollout_generate"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("prof_start_1_end_3_rank_3.json", dict(rank=3, stage=None, step=None)),
        ("actor_prof_rank-3.json.gz", dict(rank=3, stage=None)),
        (f"e2e/prof_rank-3_12_{STAMP}.json.gz", dict(rank=3, pid=12, stage=None)),
        (f"actor_update/prof_rank-3_12_{STAMP}.json.gz", dict(rank=3, stage="actor_update")),
        (f"e2e/actor-rollout-ref_e2e_{WHO}_cycle1.json.gz", dict(stage=None, continues_step=True)),
        (f"actor_update/actor_actor-update_{WHO}.json.gz", dict(stage="actor_update", worker="actor")),
        (f"actor-rollout-ref_train_step7_{WHO}.json.gz", dict(rank=3, world_size=8, step=7, stage=None)),
        (f"value-model_step7_{WHO}.json.gz", dict(worker="value-model", step=7, stage=None)),
        (f"step7_{WHO}.json.gz", dict(worker=None, step=7, stage=None)),
        (f"{WHO}.json.gz", dict(rank=3, step=None, stage=None)),
        (f"ref-compute-log-prob_step7_{WHO}.json.gz", dict(stage="ref_compute_log_prob")),
        (f"actor_my-stage_step7_{WHO}_mb0-2.json.gz", dict(stage="my_stage", continues_step=False)),
        (f"actor_train_step7_rank3-of-8_tp1-pp0-dp1-cp0_pid12_{STAMP}.json.gz", dict(rank=3, pid=12, step=7)),
        (f"{REPLICA}/node_a_55.1771730291744166997.pt.trace.json.gz", dict(host="node_a", pid=55, replica=2)),
        (f"{REPLICA}/ab12-rank-1.17717.pt.trace.json.gz", dict(rank=None, local_rank=1, stage=GEN)),
        (f"{REPLICA}/dp1_pp0_tp1_dcp0_ep1_rank1.17717.pt.trace.json.gz", dict(local_rank=1, engine_copy=1)),
        (f"{REPLICA}/1771730291.74-TP-1-DP-0.trace.json.gz", dict(local_rank=1, replica=2)),
        ("rollout-replica2-globalrank5_rank1.17717.pt.trace.json.gz", dict(rank=5, replica=2, stage=GEN)),
        (f"4/e2e/node_55_{STAMP}_ascend_pt", dict(step=4, host="node", pid=55)),
        (f"20260901/e2e/node_55_{STAMP}_ascend_pt", dict(step=None)),
    ],
)
def test_facts(path, expected):
    facts = read_path(PurePath("/outputs/profile", path))
    assert {key: getattr(facts, key) for key in expected} == expected
