"""Every threshold of a comparison, with its reason."""

STEPS_FOR_QUARTILES = 8  # fewer steps have no middle half to speak of, so their whole range is the spread
STEPS_APART = 4  # By chance, so many steps of one side all lie beyond as many of the other 3 times in 100.
SAME_CALLS_SHARE = 0.95  # of operator time with equal call counts, for two captures to hold the same work
STEPS_SAMPLED = 16  # for the spread of a cause, which takes an account of each; enough for quartiles
CALLS_TO_BE_NEW = 3  # with fewer, a call that one window lacks may only have missed it
SAME_PACE_SHARE = 0.95  # of the longest step; pools that take turns never have exactly the same
LEAST_SHARE = 0.01  # of the step; validation or checkpoints that grew by less fail no gate, as with findings
OTHER_WORK_SHARE = 0.05  # The tokens of two runs of one config differ by less.
