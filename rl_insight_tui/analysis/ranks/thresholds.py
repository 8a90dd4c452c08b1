"""Every threshold of the comparison between ranks, with its reason."""

# Shorter delays are noise.
DEVICE_NOISE_NS = 2_000_000  # launches and clocks jitter by about a millisecond
HOST_NOISE_NS = 50_000_000  # a host's scheduler alone holds a process back this long

# Late starts
MIN_SHARE_OF_PHASE = 0.05  # a shorter delay or wait is within the jitter of a phase

# Idle waits
COVERED_SHARE = 0.8  # of the gap, by the peer's work; the rest allows for its own small gaps
CLOSING_SHARE = 0.05  # of the gap: less work than this after it only closes the phase

# Pools
STANDSTILL_SHARE_OF_STEP = 0.01  # a shorter standstill could never make a finding
HANDOVER_SLACK = 0.25  # of the wait: the pools' clocks cannot be compared exactly

# Barriers on the host
BARRIER_SHARE_OF_PHASE = 0.01  # shorter gaps end together by chance
BARRIER_MIN_RANKS = 3  # two gaps end together by chance, or are those of a stalled pair
BARRIER_SHARE_OF_RANKS = 0.25  # the rest may be waiting in the next collective already


# Ray's env runners
RUNNER_FACTOR = 1.5  # healthy runners differ by 1.3 times
RUNNER_FACTOR_ONCE = 3.0  # and in a single round by more
RUNNER_MIN_CALLS = 3  # fewer slow calls are tails, and no habit
