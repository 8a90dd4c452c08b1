"""The numbers that decide who is who and which step is which, each with its reason."""

_SECOND_NS = 10**9
_HOUR_NS = 3600 * _SECOND_NS

# Lanes

# Processes that take turns on a device still overlap a little, at weight sync and by clock error.
MAX_SHARED_OVERLAP = 0.1
MAX_LANES = 16_384
MAX_RIVALS = 8  # a thousand files may all claim rank 0, and comparing every pair would take minutes

# Runs

RESTART_NS = 20 * _SECOND_NS  # no distributed job starts again sooner
# A stage may come twice in a step, after the profiler has written its file. A pause that is longer than
# this, and this many times the run's longest so far, is no such write.
REPEAT_PAUSE_NS, REPEAT_PAUSE_FACTOR = 300 * _SECOND_NS, 5
STRANGER_PAUSE_NS = _HOUR_NS  # the ranks of one host do not start profiling further apart
PAUSE_TIMES_STEPS = 100  # of the steps in a pause; validation and checkpoints take less
MAX_CLOCK_ERROR_NS = 27 * _HOUR_NS  # another host's clock may be a time zone away
# A cut file takes the base time of a capture that is at most this far from it.
BASE_TIME_REACH_NS = 24 * _HOUR_NS

# Generation

# Idle time before a round of training is generation if it is this share of the round. The driver's own
# calls between two stages take far less.
MIN_GENERATION_SHARE = 0.05
# An engine that records from the first token starts within this share of its capture's length...
MAX_ENGINE_LEAD = 0.25
# ...and a pause of more than this many times that length is no longer taken for the writing of its file.
MAX_ENGINE_EXPORT = 4
ENGINE_PAUSE_NS = _SECOND_NS  # iterations that are closer than this belong to one rollout
MIN_VALIDATION_NS = _SECOND_NS  # a shorter silence at the end of a capture is the profiler stopping
FULL_BATCH_SHARE = 0.5  # of the peak of requests: with so many still running, a rollout is not at its end
# A worker's own rollout range that is idle for this share of its time only waited for an engine.
EMPTY_RANGE_IDLE = 0.95

# The critic

MIN_CRITIC_SHARE = 0.1  # of the stage before it; a model's pass does not fit in less
MIN_VALUES_BUSY = 0.2  # of the time before the critic's update, which also holds the driver's calls

# Steps

# A profiler that stops in mid-step leaves a last step whose time and count of kernels are both below this
# share of every other step's. A step that is merely quick has as many kernels.
CUT_STEP_SHARE = 0.9
WARM_UP_FACTOR = 3  # A first step that is this many times as long as any other holds the start-up...
WARM_UP_STEPS = 3  # ...if so many others show what is usual.
LATE_CAPTURE_SHARE = 0.1  # of its peers' length; profilers that start together are far closer

# Ray actors

LONG_CALL_SHARE = 0.2  # of a step's usual longest call or pause; syncs and metrics take far less

# Logs

WRITERS_STEPS, WRITERS_SLACK_S = 1.5, 60  # one job's processes log a step this close, on two hosts' clocks
ROUNDING_S = 0.002  # a console prints its timers to the millisecond
MIN_HABIT_REPEATS, HABIT_SHARE = (
    3,
    0.3,
)  # of a file's steps; no job restarts that often, so it has several writers
COPIED_WITHIN_S = 5  # files that last changed this close together were copied, and not written by two runs
COPIED_AFTER_S = 86_400  # No time zone explains a file that is this much newer than its last date.
MAX_LOGGED_FACTOR = 1.25  # steps cannot outlast the clock between them, but a phase's place in one is assumed
STAMP_REACH_S = 2  # a console's stamps are whole seconds, and several processes write them
MIN_CLOCKED_STEPS = 3  # fewer cannot outvote one line that was logged late
OVER_CLOCK_FACTOR = 1.25  # timers that outlast their clock by less may only overlap a little
UNIT_SLACK_FACTOR = 4  # in the right unit, timers cover at least a quarter of the clock
UNTIMED_SHARE, UNTIMED_LEAST_NS = 0.05, 1e9  # of a step; loading a batch and logging always take something
UNTIMED_ONCE_SHARE = 0.25  # of a step; a writer may hold one line back for less
SAME_CLOCK_SHARE, SAME_MONITOR_SHARE = 0.002, 0.05  # Two files of one launch differ by less of its length.
PREPARATION_SHARE = 0.1  # A job spends more of its time than this on its steps.
RESET_ROWS = 2  # A clock that goes back to under so many rows' time started again with that row.
FROM_START_SHARE = 0.1  # A count whose first value is less than this of its last began with its run.
IRREGULAR_STEPS = 20  # Rows that lie this far apart, and unevenly, are episodes.
USUAL_RANGE = 0.1, 0.9  # These quantiles bound what is usual, so that a few odd rows decide nothing.
WINDOW_ERRORS = 6  # A row lasts this many ticks of a coarse clock, so that rounding never makes a slow step.
LEAST_WINDOW_S = 0.25  # A host's scheduler alone bends a shorter row.
WINDOW_EPISODES = 5  # A window holds this many episodes, so that it also holds the updates between them.
LEAST_WINDOWS, MAX_WINDOWS = 24, 500  # Fewer show no shift, and more show only noise.
LEAST_ROWS_FOR_PAUSES = 7  # A row is held against the median of this many.
PAUSE_DEVIATIONS = 3  # A row with a save exceeds that by so many of the usual differences between two rows.
LEAST_ROUGHNESS = 0.02  # Rows differ by this share of their length even where a coarse clock hides it.
PAUSE_TICKS, LEAST_PAUSE_S = 2, 1  # Rounding at both ends of a row adds less, and no save is quicker.
ROWS_PER_PAUSE = 3  # With fewer rows to a pause, the median of its neighbours holds pauses too.
SEEN_SAVES_SHARE = 0.5  # Of the saves that the settings name, the others may drown in the noise.
ROUND_STEPS = 500, 100, 50, 10, 5, 1  # People choose such intervals, and the roundest are the likeliest.
PAUSES_TRIED = 3  # An interval that no setting names ends in one of the first so many slow rows...
INTERVAL_UNIT, LEAST_INTERVAL = 5, 10  # ...is as round and as long as those that people choose...
LEAST_PAUSES = 2  # ...and has come again.
VALIDATION_DEVIATIONS = 2  # Noise alone makes half of all rows longer than their neighbours, but by less.
OCCASIONAL_SHARE = 0.5  # What runs in more of the steps may be a part of training, whatever its name.
VALIDATION_TICKS = 1.5  # Rounding alone may add one tick to a row.
LEAST_LAST_SAVE_S, LAST_SAVE_SHARE = 10, 0.02  # Any trainer takes a moment to close.
GENERATING_FACTOR = 2  # Where only times show a period, each step that generates outlasts the others by this.
PERIODIC_SHARE = 0.8  # This share of generations must keep the period. A resume breaks it once.
MAX_PERIOD, LEAST_PERIODS = 16, 4  # A pattern of rows that is seen less often may be chance.
PERIOD_DEVIATIONS, PERIOD_CONTRAST = 4, 0.1  # A pattern stands this far above its noise, and its mean.
PERIOD_NOISE_QUANTILE = 0.8  # The rest may be saves and pauses, which are no noise.
CALL_SHORTFALL_SHARE = 0.02  # a `train` call holds its iteration, so only rounding makes it shorter
SAME_CALL_SHARE = 0.01  # with no timestamps, only lengths that agree this well pair a call with a row
LOG_CLOCK_SLACK_S = 3  # Tune cuts its timestamps to seconds
MAX_TRACED_FACTOR = 1.5  # a timer holds its phase, so one that is this much shorter timed another run's
MAX_LOG_LAG_S = 600  # a step is logged within this of its captures, unless a clock is wrong...
SAME_TIMER_SHARE = 0.05  # ...and then only timers that agree this well show it to be the same run
BURST_S = 0.005  # Writing a row takes about as long, so rows that lie closer time only the logger.
TIED_SHARE = 0.1  # If more rows have the time of the one before, they too came in bursts.
BURST_QUANTILE = 0.999  # Such a clock is only as fine as its longest gaps, which lie between bursts.
