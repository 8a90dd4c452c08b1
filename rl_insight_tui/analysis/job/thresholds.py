"""The limits by which a job's ending and its hours are judged."""

# A log whose clock goes on this long with no step shows a hang: many usual steps, several of its longest,
# and at least some minutes. A first validation or a slow save must fit inside.
HANG_STEPS, HANG_LONGEST_STEPS, HANG_LEAST_S = 10, 3, 900
# A live job has stalled when no step comes for this long.
STALL_STEPS, STALL_LONGEST_STEPS, STALL_LEAST_S = 3, 1.5, 60
START_UP_S = 1800  # A job with no step yet is given this long.
UNLOGGED_SHARE = 0.01  # of the planned steps. A job that exits well with fewer left has done them.
LEAST_ATTEMPT_S = 30  # The hosts of one launch print their own errors closer together than this.
RECENT_STEPS = 50  # The usual step of a launch is the median of its last ones.
ZONE_S, WIDEST_ZONE_S = 1800, 14 * 3600  # Time zones differ by multiples of the first.
CLOCK_BACK_S = 600  # A clock that steps back further is several clocks.
CLOCK_ERROR_NS = 10**9  # Timestamps are in whole seconds.
LEAST_RANKS_FOR_A_SILENT_ONE = 3
OTHER_INTERVAL_FACTOR = 1.5  # A checkpoint interval that differs less is not worth a word.
NOTABLE_SHARE = 0.05  # of the wall clock
FORECAST_ROWS = 40  # A forecast goes by the last quarter of the rows, but by no fewer than these.
RECURRING_QUANTILE = 0.95  # Steps that are slower than this share of them count as that slow, in a forecast.
FEW_FORECAST_ROWS = 10  # Among fewer, a slow last row of many steps is the latest pace, and no odd one.
