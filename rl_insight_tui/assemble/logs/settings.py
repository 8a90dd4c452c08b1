"""The settings of one launch, from its own files and from the config that lies beside them."""

from rl_insight_tui.assemble.logs.parts import LaunchFiles, Part
from rl_insight_tui.base.problems import Problem, Severity
from rl_insight_tui.formats.logs.settings import config_beside, read_yaml
from rl_insight_tui.frameworks.places import PLACES, StepPlaces
from rl_insight_tui.frameworks.registry import FRAMEWORKS
from rl_insight_tui.frameworks.settings import SETTINGS, Settings, Stated, Value, plain_key


def _stated(part: Part) -> list[Stated]:
    """What a file stated up to the end of a launch. A later launch in the same file may have changed it."""
    found, count = part.held.read(SETTINGS, Stated), len(part.rows.series.steps)
    if len(found) < 2 or not count or not (places := part.held.read(PLACES, StepPlaces)):
        return found
    lines = places[0].lines[part.first_row : part.first_row + count]
    return [each for each in found if not lines or each.line <= lines[-1]]


def settings_of(launch: LaunchFiles) -> Settings:
    stated = [each for part in launch.every_part for each in _stated(part)]
    values: dict[str, Value] = {}
    problems = []
    try:
        if config := config_beside(launch.main.path):
            values = read_yaml(config)
    except (OSError, ValueError) as error:
        message = f"the config beside it was not read: {getattr(error, 'strerror', None) or error}"
        problems.append(Problem(launch.main.held.source.shown_path, "bad_config", 1, message, Severity.NOTE))
    for each in stated:
        values |= each.values
    # A launch that logged no timer is known by its settings.
    keys = launch.framework.settings or max(
        (each.settings for each in FRAMEWORKS), key=lambda own: sum(plain_key(key) in values for key in own)
    )
    own = {key: values[plain_key(key)] for key in keys if plain_key(key) in values}
    for key, (other, wanted) in launch.framework.settings_need.items():
        if own.get(other, wanted) != wanted:
            own.pop(key, None)
    host_gpus = next(filter(None, (each.host_gpus for each in stated)), None)
    return Settings(own, keys, host_gpus, tuple(problems))
