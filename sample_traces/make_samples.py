"""Write the simulated samples again: python sample_traces/make_samples.py"""

import shutil
from pathlib import Path

from simulator import Detail, LongTail, Scenario, Stall, Straggler, simulate

SECOND_NS = 10**9

SAMPLES = {
    "verl_gpu": Scenario(
        seed=1,
        ranks=16,
        hosts=2,
        steps=3,
        step_ns=21 * SECOND_NS,
        replica_size=2,
        final_decode_busy_share=0.25,
        detail=Detail(layers=4, micro_batches=4, decode_iterations=56),
        faults=(
            LongTail(rank=4, steps=(2,), extra_share=0.8),
            Straggler(rank=11, factor=1.2),
            Stall(rank=7, steps=(3,), phase="ref_compute_log_prob", duration_ns=5 * SECOND_NS // 2),
        ),
    ),
    "verl_ascend": Scenario(
        seed=2,
        ranks=4,
        steps=2,
        step_ns=12 * SECOND_NS,
        platform="ascend",
        discrete=True,
        replica_size=2,
        final_decode_busy_share=0.4,
        detail=Detail(layers=2, micro_batches=2, decode_iterations=12),
        faults=(Straggler(rank=2, factor=1.3),),
    ),
}


def main() -> None:
    for name, scenario in SAMPLES.items():
        folder = Path(__file__).parent / name
        # File names hold times, so a changed scenario would leave old files behind.
        if folder.exists():
            shutil.rmtree(folder)
        simulate(scenario, folder / "profile").write(folder / "truth.json")
        size_bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        print(f"{name}: {size_bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
