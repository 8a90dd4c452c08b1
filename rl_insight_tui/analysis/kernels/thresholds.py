"""The figures by which kernels, links and rollouts are judged."""

MUCH_OTHER_SHARE = 0.05  # the class rules leave less than this on the real traces that we have
TAIL_ONE_IN = 10  # the tail runs under a tenth of the peak of requests

# A slow link.
SLOW_RATIO = 2.0  # like groups differ by tens of percent, from contention alone
MIN_CALLS = 3  # fewer may be a connection being set up
MIN_EXCESS_NS = 50_000  # of one call: below this it is latency, which the link's rate does not set
