"""The limits by which a capture's idle time and lost records are judged."""

LAUNCH_LATENCY_NS = 5_000  # from the end of a launch call until an idle device can begin its work
SHORT_GAP_NS = 1_000_000  # in a longer gap, what kept the host matters more than the late launch
DISPATCH_GAP_NS = 100_000  # a device takes up to this long between two kernels that are already queued
HOST_PAUSE_NS = 1_000_000  # between two calls of a busy thread, whose interpreter is not traced
PROFILER_EDGE_NS = 250_000_000  # a profiler starts or stops within this; a longer silence is a wait
BACKLOG_NS = 5_000_000  # a device that is free begins launched work well within this
BACKLOG_WORK_SHARE = 0.01  # of such a wait at the start: the work that other streams may do before it

MIN_LOSS_NS = (
    5_000_000  # less unknown time than this, and than the share below, is the cut at a capture's end
)
MIN_LOSS_SHARE = 0.01  # of the capture
LOST_COPIES_IN_A_ROW = 3  # calls with no record; programs make an empty copy only now and then
MIN_BLOCKED_NS = 1_000_000  # a call that finds the device with nothing to do returns well within this
ROUNDING_NS = 1_000  # older traces give whole microseconds, so neighbours may overlap by one
MIN_STRAY_NS = 1_000_000  # events often outlast the profiler's own span by less
MIN_OVERRUN_NS = 1_000_000  # kernels of one stream really do overlap by microseconds
MIN_OVERRUN_KERNELS = 3  # of later launches, which a kernel inside the profiler's span must cover
MIN_LONE_OVERRUN_NS = 100_000_000  # past the profiler's span, and as long as it, if it covers no others

# Times that are absurd.
_HOUR_NS = 3600 * 10**9
NEAR_ZERO_NS = _HOUR_NS  # a trace whose median event is this early counts from 0, so 0 is a true time
MAX_REACH_NS = 7 * 24 * _HOUR_NS  # from a capture's median event; no one profiles for longer
PROFILER_SLACK_NS = 60 * 10**9  # queued work and other threads may outlast the profiler's span by this
REACH_OF_MIDDLE_HALF = 100  # times its length, for a profile with no such span
MIN_REACH_NS = _HOUR_NS  # however dense that half is, since a stalled run leaves few events
