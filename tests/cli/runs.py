"""Writes a traced run with planted phases."""

from tests import traces as t

MS = 1000
STAGES = {"generate_sequences": 60, "update_actor": 40}


def write_run(folder, stages=STAGES, steps=(1, 2, 3), pause=5, rest=0, slow=None, world=2):
    """One file for each stage. `slow` gives the factor of a step and a rank."""
    now = 10
    for step in steps:
        for stage, length in stages.items():
            lengths = [length * (slow(step, rank) if slow else 1) for rank in range(world)]
            for rank, own in enumerate(lengths):
                events = [
                    t.annotation(stage, now * MS, (now + own) * MS),
                    t.kernel(now * MS, (now + own) * MS),
                ]
                name = t.verl_name(rank, step, world=world).replace("train", stage.replace("_", "-"))
                t.write_trace(folder / name, events, rank=rank, world=world)
            now += max(lengths) + pause
        now += rest
    return folder
