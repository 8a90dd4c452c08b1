"""The figures by which kernels and rollouts are judged."""

MUCH_OTHER_SHARE = 0.05  # the class rules leave less than this on the real traces that we have
TAIL_ONE_IN = 10  # the tail runs under a tenth of the peak of requests
