"""The thresholds of what is read from logs, each with its reason."""

# Outliers
MIN_STEPS = 3  # fewer have no usual length
SLOW_FACTOR = 1.25  # steps differ by a tenth with the length of their responses
SLOW_DEVIATIONS = 5  # median absolute ones, so that a noisy run raises nothing

# Rare events, which no mean or comparison may hold
RARE_FACTOR = 1.5  # a step is rare if it lasts this many times as long as the longest of the others
RARE_OCCASIONAL_FACTOR = 3  # the same for validation and checkpoints, which vary more
STEPS_PER_RARE_EVENT = 100  # more long events than one in so many steps are the run's habit, and count
STEPS_FOR_USUAL = 5  # among fewer, no step can be called usual, and so none rare

# Drifts
MIN_STEPS_OF_DRIFT = 4  # three points often lie on a line by chance
DRIFT_CORRELATION = 0.95  # one spike at the end stays below it
STEPS_OF_MEDIANS = 8  # so that the early and the late steps do not overlap
DRIFT_FACTOR = 1.2  # between medians, which vary less than single steps
DRIFT_DEVIATIONS = 3  # median absolute ones, by which the late steps must exceed the early
SAME_LEVEL_FACTOR = 1.05  # a step or a response that grew by less is as it was
CLIMB_SHARE = 0.4  # A rise has settled, or was a jump, if some part has less than this of its mean rate.
CLIMB_SHARE = 0.25  # of a rise, between its last two thirds; a straight line has two thirds of it there
JUMP_SHARE = 0.4  # of a rise; if less of it comes at once, nothing happened at one step

# Levels
NEIGHBOURS = 11  # steps that set the usual length, so that it follows a lasting change
MIN_LEVEL_STEPS = 6  # fewer are outvoted by their neighbours, and so count as spikes
MAX_LEVELS = 200  # bounds the work on a run of 100,000 steps
SPLIT_DEVIATIONS = 6  # the best split of pure noise reaches about 4
LEAST_NOISE = 0.02  # relative; a run with less would be split at every ripple
RAISED_FACTOR = 1.1  # a level within this of the last is the new normal
SHIFT_FACTOR = 1.2  # between medians, after longer responses have explained what they can
SHORT_BASE_PARTS = 5  # A level that held for less than one such part of the time before is no standard.
SHIFT_SHARE = 0.05  # of the step; a small timer may double and matter to nobody
SHIFT_DEVIATIONS = 2.5  # of single steps, since real noise wanders and so fools the split
KEPT_TIME_SHARE = 0.9  # a time that fell further did follow its tokens, and the rest is its fixed cost
LEAST_TOKENS = 100  # in the mean response; with fewer, prompts and fixed costs fill a phase
RESPONSES_SHARE = 0.8  # of a slowdown, that responses must have grown by to be called its cause

# Series that moved with a change
MOVED_DEVIATIONS = 5  # among a hundred keys, one is 3 deviations off by chance
MOVED_SHARE = 0.1  # a very steady series can be far off and yet unchanged
MOVED_WINDOW = 15  # steps on either side

# The rollout
TAIL_FACTOR = 1.5  # of the slowest trajectory over the mean; below it, little can be won
MANY_AT_CAP = 0.25  # of responses; beyond it, a lower cap would cut into the usual answer
TAIL_LENGTH_FACTOR = 2  # the same as TAIL_FACTOR, where only lengths are logged
TAIL_CORRELATION = 0.7  # of generation with the longest response, to show that it follows it
MIN_CORRELATED_STEPS = 12  # fewer correlate by chance
PINNED_SHARE = 0.8  # of the steps; if so many reach the cap, the longest response cannot show a correlation
PINNED_LENGTH_FACTOR = 4  # of that cap over the mean; higher, since the evidence is only indirect
MEAN_ELASTICITY = 0.5  # generation that grows by half as much as the mean response is bound by throughput
DRIVER_SHARE = 0.2  # of the usual step; reward and weight sync always take something
TOOLS_SHARE = 0.1  # of generation; every agent spends some time in tools
SHARED_SHARE = 0.1  # of a ceiling; if slow steps took less of it, that is not worth a clause
IMBALANCE_FACTOR = 1.1  # balancing leaves well under 1%
STARVED_SHARE = 0.1  # of the usual step; two pools never keep exactly the same pace

# Changes that have a name
JUMP_ERRORS = 4  # standard errors; a jump at a known place, such as a resume, needs no search
CHANCE_SHARE = 0.1  # of the steps; if more lie near a checkpoint, a change does so by chance
COLLAPSE_DEVIATIONS = 4  # of a single step, by which the last steps lie below the earlier level
LEAST_ROWS_WITHOUT_GRADIENT = 8  # A loss scale finds its level, and a batch of hard prompts passes, in fewer.
NO_SIGNAL_SHARE = 0.8  # In this share of the rows, no prompt's responses differ in reward.
EARLY_FALL_FACTOR = 5  # No choice of prompts makes the first row's responses this much longer than the rest.
COLLAPSED_LENGTH_SHARE = 0.25  # of the earlier length, if the reward fell too
VANISHED_LENGTH_SHARE = 0.1  # the same, if the reward only did not rise
REWARD_ALONE_DEVIATIONS = 8  # more, since a reward wanders with the prompts
ALL_AT_CAP = 0.95  # of responses; a policy that still works ends more than the rest by itself
RUNAWAY_FACTOR = 2  # by which responses grew while the reward fell; a healthy policy earns more for length
COLLAPSED_REWARD_SHARE = 0.6  # of the reward's size; harder prompts cost less than that

# Inside a timer
UPDATE_FACTOR = 4  # forward passes in an update: itself, its recomputation, and two for the backward pass
SLOW_UPDATE_FACTOR = 8  # for each epoch; the real runs that we have lie between 2 and 6
NO_FORWARD_FACTOR = 200  # beyond it, the timer of the forward pass only copied the engine's log-probs
LARGE_PHASE_SHARE = 0.2  # of the usual step, for a setting that slows the phase to matter
CAP_LENGTH_FACTOR = 2  # of the mean response; a lower cap would cut into the usual answer
HIDDEN_ROLLOUT_SHARE = 0.8  # of training; a rollout that ends sooner leaves its pool idle
MANY_TURNS, FEW_SUCCEED = 3, 0.95  # A prompt and its answer count as two turns.

# The verdict
UNEVEN_FACTOR = 1.5  # Steps are uneven if the slowest tenth takes this much longer than the quickest.
STEADY_PARTS, STEADY_FACTOR = 5, 1.15  # A run is steady if the paces of so many parts of it lie this close.
SPED_UP_FACTOR = (
    1.15  # of the early steps over the usual one. It accuses nothing, so less than a shift will do
)
LEADING_SHARE = 0.1  # of the step; with no greater loss, the main thing is how the step divides

# The account
NOTABLE_SHARE = 0.1  # of the step, for a second phase or cause to be named
PROFILED_DEVIATIONS = 5  # median absolute ones; a profiled step's timer that is further out was slowed
WAITED_SHARE = 0.01  # of training; a shorter wait only fetched a batch that was ready
OVERFULL_FACTOR = 1.05  # of generation; parts that add up to more were counted twice

# GPU samples
GPU_IN_USE_SHARE = 0.05  # an unused GPU shows a few percent now and then
GPU_PHASE_SAMPLES = 5  # fewer give no figure for a phase
GPU_SAMPLE_REACH = 2  # usual intervals; further from any sample, nothing is known
GPU_PHASE_CONTRAST = 5  # of the variance between phases over that within; chance gives about 1

FULL_CACHE_TIME_SHARE = 0.1  # A cache that is full for less of the generation is only well used.
FULL_CACHE_SAMPLES = 3  # Fewer may be the burst in which a batch arrives.
LASTING_FULL_SHARE = 0.9  # A cache that is full in this much of the time since has stayed full.
SLOWER_WHEN_FULL = 0.8  # An engine's speed varies by more than a fifth with the lengths alone.
ENGINE_TAIL_SHARE = 0.2  # Every rollout thins out at its end, so a shorter tail is no finding.
