"""Every threshold of the rules, with its reason. docs/reference/findings.md describes each rule."""

from rl_insight_tui.analysis.ranks.thresholds import HOST_NOISE_NS

# All findings
MIN_SHARE = 0.01  # of captured lane-time; less is not worth a fix
ONE_PHASE_SHARE = 0.9  # of its loss in one phase, for a finding to name that phase

# stall
STALL_TIMES_PEERS_GAP = 4  # every rank has some longest gap, and those vary twofold
STALL_STEPS_SAMPLED = 8  # for the usual longest gap, since each step takes a pass over every rank
STALL_SHARE_OF_PHASE = 0.05  # a shorter gap is within the jitter of a phase
STALL_SHARE_OF_STEP = 0.1  # a whole step also holds chores, such as the logging that rank 0 does for all
STALL_SAME_GAP_SHARE = 0.7  # gaps that overlap this much are one stop of a replica
STALL_WORK_AFTER = 0.25  # of a gap that nobody waited for; with less, the rank had run out of work
STALL_HOSTS_READ = 16  # more ranks that stop together share a cause, and reading each would be slow

# host_sync
SYNC_SHARE_OF_PHASE = 0.1  # every real loop synchronises now and then, at the cost of a few percent
SYNC_MIN_CALLS = 5  # a single long gap is a stall or a bubble, whatever preceded it

# launch_bound
LAUNCH_MIN_GAPS = 100  # fewer are single delays, and no pattern
LAUNCH_SHARE_OF_PHASE = 0.2  # some idle time between kernels is unavoidable

# straggler
SLIGHT_LEAD = 0.03  # counts only if chance cannot explain the late arrivals
MIN_LATE_ARRIVALS = 2  # one late arrival is a tail
ONE_WAIT_SHARE = 0.9  # of the waiting; if one call has more, the rest is jitter
MAX_CHANCE = 1e-6  # that some rank with a slight lead would be last so often by luck
STRAGGLERS_NAMED_APART = 2  # more slow ranks than this share a cause, such as their host
TWIN_LEAD = 0.9  # of the slowest rank's lead; closer ranks take turns at being last, and are one finding
HABIT_STEPS = 3  # a rank that is slow in each of so many steps is not slow by chance
ACCIDENT_DEVIATIONS = 5  # of the other ranks' median deviation; uneven batches seldom reach it
STANDS_OUT_DEVIATIONS = 6  # median absolute ones; no healthy rank of a thousand is as far out

# imbalance
ROUND_JITTER = 0.055  # healthy ranks differ by less in a round, as a standard deviation
IMBALANCE_SHARE_OF_PHASE = 0.05  # less waiting is within the jitter of a phase
ONE_CAUSE_SHARE = 0.45  # if one rank or one round has more of the unevenness, it is a straggler or a tail
ONE_STEP_SHARE = 0.7  # the same, where every step is uneven and the busiest rank keeps changing

# long_tail
SAME_SLOWNESS = 1.5  # a straggler's share of delay differs by less between phases, if its device is slow
TAIL_FACTOR_OF_MOST = 1.5  # over the quickest quarter, when the median rank is itself late

# exposed_comm
EXPOSED_SHARE_OF_PHASE = 0.1  # the last transfer of a phase can never be hidden

# bubble
BUBBLE_SHARE_OF_ROLLOUT = 0.1  # an engine pauses between its iterations as a matter of course

# Ray pools
ACTORS_IDLE_SHARE = 0.85  # synchronous training leaves each pool idle while the other works
SLOW_ITERATION_FACTOR = 2  # healthy runs on shared CPUs reach 1.65

# Trends in logs
LOG_NOISE_NS = HOST_NOISE_NS  # a log's timers are taken on a host
DRIFT_PART_SHARE = 0.2  # of the growth, for a timer to be named
OCCASIONAL_FACTOR = 3  # storage varies far more than compute
OCCASIONAL_SHARE = 0.05  # of the logged time; every run needs some validation and checkpoints
MAIN_CAUSE_SHARE = 0.6  # of the excess; only one timer can have so much

# The pace of an RLlib trial, as shares of an iteration
BOUND_SHARE = 0.4  # with less, no one part sets the pace
SYNC_SHARE = 0.25  # sync is pure overhead, so less of it matters
CALLBACKS_SHARE = 0.3  # their timer also holds preprocessing
UNEVEN_FACTOR = 1.5  # healthy runners differ by 1.3 times
UNEVEN_SHARE = 0.25  # the wait also holds the transfer of episodes

# The verdict
CULPRIT_SHARE = 0.02  # of the steps that it struck; a rank that costs less is no news
