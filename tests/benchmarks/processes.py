"""Times whole processes, taking turns so that a change in the machine's load falls on all alike."""

import json
import statistics
import subprocess
import sys
from typing import NamedTuple

# A child inherits its parent's peak memory, so a small process does the starting.
_LAUNCHER = """
import json, resource, subprocess, sys, time
began = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
if done.returncode:
    sys.exit(done.stderr.decode()[-2000:])
print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6]))
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the largest process

    def __str__(self):
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} CPU s, {self.peak_mb:.0f} MB)"


def run(command):
    output = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)])
    return Cost(*json.loads(output))


def side_by_side(contenders, repeats):
    """The median cost of each named function, which runs one process."""
    costs = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, measure in contenders.items():
            costs[name].append(measure())
    return {name: Cost(*map(statistics.median, zip(*each, strict=True))) for name, each in costs.items()}
