"""The ending of a long console, from its last lines alone."""

from rl_insight_tui.analysis.job.early import early_ending
from rl_insight_tui.loader import load, tails
from rl_insight_tui.loader.options import LoadOptions
from sample_traces.log_writers import verl_line
from tests.traces import write

ERROR = (
    'Traceback (most recent call last):\n  File "a.py", line 1, in update_actor\n'
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 12.00 GiB.\n"
)


def test_it_is_known_before_the_file_is_indexed(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "_LONG_BYTES", 1000)
    monkeypatch.setattr(tails, "_LAST_BYTES", 500)
    steps = "".join(verl_line(step, {"timing_s/gen": 6, "timing_s/step": 10}) for step in range(1, 41))
    told = []

    def on_progress(loaded):
        told.append((loaded.indexed, early_ending(loaded.long_file)))

    load.load_captures([write(tmp_path / "train.log", steps + ERROR)], LoadOptions(), on_progress)
    indexed, text = told[0]
    assert indexed == 0 and all(fact in text for fact in ("failed", "step 41", "memory"))
