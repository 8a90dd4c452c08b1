"""Every threshold of a comparison, with its reason."""

STEPS_FOR_QUARTILES = 8  # fewer steps have no middle half to speak of, so their whole range is the spread
SAME_CALLS_SHARE = 0.95  # of operator time with equal call counts, for two captures to hold the same work
STEPS_SAMPLED = 16  # for the spread of a cause, which takes an account of each; enough for quartiles
CALLS_TO_BE_NEW = 3  # with fewer, a call that one window lacks may only have missed it
SAME_PACE_SHARE = 0.95  # of the longest step; pools that take turns never have exactly the same
RARE_FACTOR = 1.5  # a step is rare if it lasts this many times as long as the longest of the others
RARE_OCCASIONAL_FACTOR = 3  # the same for validation and checkpoints, which vary more
STEPS_PER_RARE_EVENT = 100  # more long events than one in so many steps are the run's habit, and count
STEPS_FOR_USUAL = 5  # among fewer, no step can be called usual, and so none rare
LEAST_SHARE = 0.01  # of the step; validation or checkpoints that grew by less fail no gate, as with findings
