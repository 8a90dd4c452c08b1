"""Every threshold of the account, with its reason."""

# Waits
ALIKE_SHARE = 0.95  # of the busiest rank's own time: as slow as it, so the one that finished last is named
SCHEDULING_NS = 250_000_000  # an engine schedules its next iteration in less, so a longer stop is for tools

# Host calls
DRIVING_SHARE = 0.1  # of the busiest thread's calls; a thread with fewer is a helper, asleep in some frame
WINDOWS_READ = 16  # a few gaps of a large capture are read one by one, and many in this many stretches

# A log
TIMER_FACTOR = 2  # a timer whose mean is longer than this many times a pause did not run in it

# The verdict
BOUND_SHARE = 0.5  # of the step, for one cause to be said to bind it
ROOM_SHARE = 0.15  # of the job's time in other causes: with so much to gain, it is not bound by compute
MOSTLY_SHARE = 0.7  # of a wait, for the one pool or call that is named
SAMPLED_GAPS = 15  # looked into for that call, since each may take a read of events
WORTH_SAYING = 0.1  # of the step, or of the work
EVENTS_SAMPLED = 400_000  # events read to class the work, so that a cached report stays quick
SAMPLED_WINDOWS = 8  # spread over a longer step, so that each of its phases has a part
