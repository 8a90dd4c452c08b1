"""Every threshold of the comparison between ranks, with its reason."""

# Shorter delays are noise.
DEVICE_NOISE_NS = 2_000_000  # launches and clocks jitter by about a millisecond
HOST_NOISE_NS = 50_000_000  # a host's scheduler alone holds a process back this long

# A slow rank
CLEAR_LEAD = 0.1  # over the median rank's own time; twice the jitter of healthy ranks
LEAD_SHARE_OF_RUN = 0.02  # of one lane's time in all; a summary names no rank for a lead in a tiny phase
TOGETHER_SHARE = 0.02  # lanes whose times differ by less finished together

# Ray's env runners
RUNNER_FACTOR = 1.5  # healthy runners differ by 1.3 times
RUNNER_FACTOR_ONCE = 3.0  # and in a single round by more
RUNNER_MIN_CALLS = 3  # fewer slow calls are tails, and no habit
