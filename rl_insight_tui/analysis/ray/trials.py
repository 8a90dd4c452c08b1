"""The RLlib trials of a run, each as its config describes it."""

from rl_insight_tui.frameworks.rllib.settings import CONFIG, TrialConfig
from rl_insight_tui.frameworks.rllib.trial import Trial, describe_trial
from rl_insight_tui.loader.discovery.walk import Source
from rl_insight_tui.store.run import Run


def trial_path(source: Source) -> str:
    return source.shown_path.rpartition("/")[0] or "."


def configured_trials(run: Run) -> list[Trial]:
    """Returns a trial for each folder. Its params.json may be partial, so the fuller config wins."""
    found = [(each.source, each.read(CONFIG, TrialConfig)) for each in run.attachments]
    found += [(capture.source, capture.attachments.read(CONFIG, TrialConfig)) for capture in run.captures]
    folders: dict[str, TrialConfig] = {}
    for source, values in found:
        for stored in values:
            known = folders.setdefault(trial_path(source), TrialConfig())
            less, more = sorted((known.config, stored.config), key=len)
            known.config, known.parameters = less | more, known.parameters | stored.parameters
    trials = [describe_trial(path, each.config, each.parameters) for path, each in sorted(folders.items())]
    return [trial for trial in trials if trial.settings or trial.model.parameters]
