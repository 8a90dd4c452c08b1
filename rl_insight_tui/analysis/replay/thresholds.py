"""Every threshold of the replay, with its reason."""

MAX_ERROR = 0.05  # of the measured step; a replay that misses by more cannot price a change

# Calls
BLOCKING_SHARE = 0.1  # with less compute under a call, the lane was blocked in it
HOST_POSTING_NS = 20_000_000  # the operator that posts a call overlaps it, on a busy host for this long
QUEUED_NS = 20_000  # a kernel that begins this soon after another on its stream was queued behind it

# Rounds
TOGETHER_SHARE = 1 / 3  # of slow ranks' extra time, in the same rounds; jitter alone overlaps far less
FELT_SHARE = 0.5  # of the difference in work around a prefetch; with less in the waits, the prefetch moved

# Changes
MORE_CALLS_FACTOR = 1.1  # over its peers' number, a lane's calls grow with its work, as in decoding
UNKNOWN_COMM_SHARE = 0.01  # of the step; if more may be waiting, free communication is only a bound

# Pipelines
MIN_MESSAGES = 2  # between two stages in one phase; a single message is a hand-over
MICRO_BATCH_SHARE = 0.05  # of the usual work between two messages; less only prepares the next message
LIKE_A_MICRO_BATCH = 1.25  # micro-batches of a forward pass differ by less than this factor
OVERLAP_SHARE = 0.1  # of a step; pools that take turns overlap by less, at the hand-over
