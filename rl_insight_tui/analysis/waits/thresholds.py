"""Every threshold of the table of waits, with its reason."""

# Late starts
MIN_SHARE_OF_PHASE = 0.05  # a shorter delay or wait is within the jitter of a phase

# Idle waits
COVERED_SHARE = 0.8  # of the gap, by the peer's work; the rest allows for its own small gaps
CLOSING_SHARE = 0.05  # of the gap: less work than this after it only closes the phase

# Pools
STANDSTILL_SHARE_OF_STEP = 0.01  # a shorter standstill could never make a finding
HANDOVER_SLACK = 0.25  # of the wait: the pools' clocks cannot be compared exactly
SAME_LENGTH_SHARE = 0.25  # of a wait, by which another pool's work may differ and still be its cause
BUSY_SHARE = 0.5  # of a pool's wait, in which another pool must work to be the cause
CUT_OFF_SHARE = 0.01  # of the step; a rollout that ran out of prompts would not end so close on every lane
STARVED_SHARE = 0.05  # of the step; two pools never keep exactly the same pace

# Barriers on the host
BARRIER_SHARE_OF_PHASE = 0.01  # shorter gaps end together by chance
BARRIER_MIN_RANKS = 3  # two gaps end together by chance, or are those of a stalled pair
BARRIER_SHARE_OF_RANKS = 0.25  # the rest may be waiting in the next collective already

# Barriers after a phase
LATE_SLACK_ONE_IN = 10  # of a wait: a lane may seem to go on this much before its peer has finished
