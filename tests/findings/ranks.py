"""Writes the events of a rank, in milliseconds."""

from tests import traces as t

START_MS = 1000


def at(make, start, end, *args, **more):
    return make(round(1000 * (START_MS + start)), round(1000 * (START_MS + end)), *args, **more)


def work(start, end):
    return at(t.kernel, start, end)


def call(start, end, stream=20):
    return at(t.kernel, start, end, "ncclKernel_AllReduce_RING_LL_Sum_float", stream=stream)


def phase(start, end, name="actor_update"):
    return at(lambda first, last: t.annotation(name, first, last), start, end)
