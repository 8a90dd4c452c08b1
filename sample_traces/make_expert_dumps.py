"""Writes moe_experts/: simulated `group_list.pt` dumps in torch.save's layout, made without torch.

Two ranks hold 16 experts each in 3 layers. On rank 1, expert 5 of layer 2 is planted hot.
"""

import json
import random
import struct
import zipfile
from pathlib import Path

ROLES = ("actor_compute_log_prob", "actor_update")
RANKS, LAYERS, EXPERTS, CALLS_PER_LAYER = 2, 3, 16, 2
HOT = {"rank": 1, "layer": 2, "expert": 5}


def dump_name(call):
    return f"NPU.npu_grouped_matmul.{call}.forward.kwargs.group_list.pt"


def tensor_pickle(storage_type, stored, offset, length, stride):
    def number(value):
        return b"J" + struct.pack("<i", value)

    def text(value):
        return b"X" + struct.pack("<I", len(value)) + value.encode()

    storage = (
        text("storage") + f"ctorch\n{storage_type}\n".encode() + text("0") + text("cpu") + number(stored)
    )
    shape = number(offset) + number(length) + b"\x85" + number(stride) + b"\x85"
    start, end = b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n((", b"\x89ccollections\nOrderedDict\n)RtR."
    return start + storage + b"tQ" + shape + end


def write_dump(path, values, code="q", pickled=None):
    storage_type = {"q": "LongStorage", "i": "IntStorage", "f": "FloatStorage"}[code]
    members = {
        "data.pkl": pickled or tensor_pickle(storage_type, len(values), 0, len(values), 1),
        "byteorder": b"little",
        "data/0": struct.pack(f"<{len(values)}{code}", *values),
        "version": b"3\n",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"{path.stem}/{name}"), data)
    return path


def main(root):
    generator, truth = random.Random(7), []
    for role in ROLES:
        for rank in range(RANKS):
            layers = [[generator.randint(60, 200) for _ in range(EXPERTS)] for _ in range(LAYERS)]
            if rank == HOT["rank"]:
                layers[HOT["layer"]][HOT["expert"]] = 900
            truth += [
                {"step": 1, "role": role, "rank": rank, "layer": layer, "loads": loads}
                for layer, loads in enumerate(layers)
            ]
            # The update recomputes each layer, last first, for its backward pass.
            order = layers + layers[::-1] if role == "actor_update" else layers
            folder = root / "step_1" / role / f"rank{rank}" / "dump_tensor_data"
            for call, loads in enumerate(loads for loads in order for _ in range(CALLS_PER_LAYER)):
                write_dump(folder / dump_name(call), loads)
    (root / "truth.json").write_text(json.dumps({"hot": HOT, "layers": truth}) + "\n")


if __name__ == "__main__":
    main(Path(__file__).parent / "moe_experts")
