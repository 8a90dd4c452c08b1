"""Where in a console its steps were printed, and what its clocks said there."""

import msgspec

PLACES, PROGRESS = "step_places", "progress"  # kinds of attachment


class StepPlaces(msgspec.Struct):
    """Each list has an item for each row of the file's `LoggedRows`. An unknown time is NaN."""

    lines: list[int]  # from 1
    offsets: list[int]  # in the decompressed text
    # The line's own timestamp, or else the nearest on each side. They name no zone, and are read as UTC.
    before_s: list[float]
    after_s: list[float]
    elapsed_s: list[float]  # by the progress bar when it counted this step, in whole seconds from its start


class Progress(msgspec.Struct):
    """A console's main progress bar, with an item in each list for each count that it reached."""

    total: int
    offsets: list[int]
    lines: list[int]
    done: list[int]
    elapsed_s: list[int]  # It starts again with each launch.
    is_redrawn: list[bool] = []  # A bar is drawn again after each line that is printed through it.
    last_s: int = 0  # It shows this when it is last drawn.
    # A title such as `Episode [2/20]` says that the bar counts only one pass over the data.
    epochs: int = 1
    epochs_done: int = 0  # These came before its last count.
