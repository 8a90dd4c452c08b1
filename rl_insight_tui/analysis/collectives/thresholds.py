"""Every threshold of the matching of calls and of clocks, with its reason."""

# Clocks
SLACK_NS = 50_000  # two devices of one host disagree about the time by less
DRIFT_ONE_IN = 20_000  # the clocks of two hosts run apart by up to 50 µs a second
MIN_SKEW_NS = 1_000_000  # launches jitter by about as much, so a smaller offset bends nothing
LEVEL_NS = 500_000  # ranks that keep leaving calls closer together than this have clocks that agree
CALLS_TO_FIT_A_CLOCK = 3  # fewer would agree under some offset, whatever they are
MAX_CLOCK_SAMPLES = 15  # the shortest calls say the most, and more would add only longer ones
MIN_LANES_TO_SAMPLE = 4  # a host; with fewer, a sample saves too little

# Collectives
AGREEING_SHARE = 0.8  # of two ranks' calls; the root of a broadcast may leave before the others arrive
MAX_MISSING_CALLS = 16  # profilers start and stop within so many calls of each other
SHARE_OF_SPACING = 0.1  # of the time between two calls; a stranger seldom ends this close to one by chance
OFFSET_TIMES_CAPTURES_APART = 2  # a clock that is off moves a capture's start and its end with it
GROUPS_TRIED = 8  # the largest; trying all pairs would be quadratic in ranks

# Sibling groups
SIBLINGS_APART = 20  # times the scatter within a group, which jitter alone never reaches
MAJORITY_SHARE = 2 / 3  # of the calls or groups that measure one offset, for it to be believed
HIDDEN_WAIT_FACTOR = 2  # over a sibling's transfer; like links differ by less...
MIN_HIDDEN_WAIT_NS = 1_000_000  # ...except in short calls

# Sends and receives
CAUSAL_SHARE = 0.8  # of receives that end after their send began; with fewer, the peer is not that rank
LOOSE_NS = 2_000_000  # corrected clocks, and threads that wake, are this far apart at most
NEARLY_AS_MANY = 0.8  # calls that come back to back fit more than one difference of clocks
INTERLEAVED_SHARE = 0.15  # of the last stage's calls; fewer end with the first stage's by chance
RANKS_TRIED = 64  # enough to tell how far apart the stages are
FILLING_SHARE = 0.25  # of the previous stage's work, which a stage has done when its first input comes

# Threads on a host
WAKING_NS = 2_000_000  # ranks that leave a call together wake this far apart
HELD_UP_NS = 20_000_000  # a busy host holds a thread back this long, even between a send and its range
FITTING_SHARE = 0.9  # of a thread's calls; a peer's capture may have missed the first or last
CLOSING_FACTOR = 2  # a group closes a call no more slowly than its parts do, but for jitter


# A slow link.
SLOW_RATIO = 2.0  # like groups differ by tens of percent, from contention alone
MIN_CALLS = 3  # fewer may be a connection being set up
MIN_EXCESS_NS = 50_000  # of one call: below this it is latency, which the link's rate does not set
