"""Every threshold by which timers are nested and actors are told apart, with its reason."""

# Timers
LEAST_RUN_NS = 50_000_000  # an occasional timer with less only checked whether it was due
SLACK_SHARE, SLACK_NS = 0.01, 5e6  # by which parts may overfill their whole; logs round to a millisecond
NESTED_SLACK_SHARE = 0.02  # of the step; timers that add up to it so closely do not by chance
MIN_FITTING_SHARE = 0.9  # of the steps; one odd step does not make a timer run in the background
STEPS_FOR_AN_ODD_ONE = 4  # nor does it in a short log
LOCKED_SHARE = 0.8  # of the wait for rollout; a weight sync that is this long holds that wait
LAGGING_SLACK_SHARE = 0.1  # of the step, for a smoothed or estimated timer, which follows it late
LEAST_UNTIMED_SHARE = 0.02  # of slime's wait; less is its jitter
TIMED_FACTOR = 4  # A key that is this much shorter than the clock's step times only a part of it.
OVER_CLOCK_FACTOR = 1.25  # One that is this much longer is simulated time, or in another unit.

# RLlib
MIN_RECOVERED_SHARE = 0.8  # of the rows; with fewer, the timer was not called once a row
RECOVERED_FACTOR = 1.1  # over its parent; undoing an average also multiplies its rounding
MANY_CALLS = 1.5  # in the usual row, between one call and two
AGREEING_SHARE = 0.05  # of an iteration; Tune's pause between two is shorter
ANSWER_NS = 1_000_000_000  # from a runner being built to the algorithm hearing of it

FULL_CACHE_SHARE = 0.9  # SGLang reserves room for coming tokens, so its cache is full before it reads 100%.
ENGINE_PAUSE_FACTOR = 3  # An engine that is silent for this many usual intervals was idle.
TAIL_BATCH_SHARE = 0.1  # With this share of its peak batch left, an engine only finishes stragglers.
LEAST_TAIL_BATCH = 10  # A smaller batch has no tenth.
