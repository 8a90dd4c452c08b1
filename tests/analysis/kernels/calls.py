"""Writes a host call with the kernels that it launches."""

from tests import traces as t


def all_reduce(start, end, ranks, elements=1_000_000):
    facts = {
        "Collective name": "allreduce",
        "In msg nelems": elements,
        "Out msg nelems": elements,
        "dtype": "Float",
    }
    group = {"Process Group Name": str(ranks), "Process Group Ranks": str(ranks), "Group size": len(ranks)}
    return t.nccl(start, end, **facts, **group)


def call(name, start, end, tid=7, **args):
    return t.span("cuda_runtime", name, start, end, tid=tid, **args)
