"""How each launch of a job ended."""

import time
from dataclasses import replace

import numpy as np

from rl_insight_tui.analysis.job import first_error as errors_of, hang, progress, thresholds, wording
from rl_insight_tui.analysis.job.first_error import Errors, Seen
from rl_insight_tui.analysis.job.model import Blame, Ending, Evidence, State
from rl_insight_tui.analysis.job.stored import stored_endings
from rl_insight_tui.base.memo import memoize
from rl_insight_tui.base.text import duration, numbered, plural
from rl_insight_tui.frameworks.log_rules import Key
from rl_insight_tui.frameworks.phases import START_UP
from rl_insight_tui.frameworks.signs import CHECKPOINT, Kind, Milestone, Passed, Sign
from rl_insight_tui.store.job import Job, Launch, Trail
from rl_insight_tui.store.run import Run

_EVIDENCE_SHOWN, _MANY = 4, 1001
_VERBS = {State.FAILED: "failed", State.HUNG: "hung", State.STOPPED: "was stopped"}


@memoize
def endings(job: Job) -> list[Ending]:
    """The ending of each launch. It needs no built run, so a list of runs can ask for each."""
    if stored := stored_endings(job):
        return stored
    found, saved = [], None
    for number, launch in enumerate(job.launches):
        if number and len(launch.steps):  # Whatever it resumed from had been saved.
            saved = int(launch.steps[0]) - progress.stride(launch)
        found.append(_Judge(launch, saved, launch is job.launches[-1]).ending())
    return found


def job_ending(job: Job) -> Ending:
    return endings(job)[-1] if job.launches else Ending(message="No log says how the job ended.")


def ending(run: Run) -> Ending:
    """The ending of a run's last launch. Traces alone leave it unknown."""
    return job_ending(run.job)


def _evidence(seen: Seen, what: str) -> Evidence:
    sign = seen.sign
    return Evidence(seen.trail.source, what, sign.line, sign.offset if sign.line else None, sign.rank)


def _is_last_word(sign: Sign) -> bool:
    """A rank's or a worker's error is not, since a launcher may start it again."""
    return sign.is_final or (sign.is_fatal and sign.rank is None and not sign.pid)


def _named(ranks: tuple[int, ...]) -> str:
    return numbered("rank", ranks) if ranks else ""


def _sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


class _Judge:
    """Weighs the evidence on one launch."""

    def __init__(self, launch: Launch, resumed_at: int | None, is_last: bool) -> None:
        self.launch, self.is_last = launch, is_last
        self.errors: Errors = errors_of.sorted_errors(launch)
        self.last, self.planned = progress.last_step(launch), progress.planned_steps(launch)
        self.resumed_at = progress.resumed_from(launch) or resumed_at
        self.rules = launch.likely_framework.job
        self.exits = [each for each in self.errors.caught if each.sign.figures.get("code") == 0]

    def ending(self) -> Ending:
        found = self._finished() or self._bad() or self._open()
        notes = (*found.notes, *self._other_errors(found))
        return replace(found, notes=notes, survived=self._survived_steps())

    def _finished(self) -> Ending | None:
        launch, errors = self.launch, self.errors
        closings = progress.passed(launch, Milestone.CLOSING)
        has_exited_well = self.exits and not errors.ending
        left = progress.steps_left(launch)
        first = errors_of.first_error(errors)
        # A bare bar may count one epoch, or the job's preparation.
        is_bare = not launch.framework.logs.console and any(
            each.sign.line for each in (*errors.ending, *errors.caught)
        )
        if errors.attempts or is_bare or (first and first.sign.phase == CHECKPOINT and first.sign.is_fatal):
            return None
        if left == 0:
            evidence = self._last_step_line("the planned last step")
        elif launch.framework.logs.column(launch.series, Key.RUNTIME) and not closings:
            evidence = self._last_step_line("the last step before its total")
        elif closings:
            trail, closing = closings[-1]
            evidence = (Evidence(trail.source, "the closing line", closing.line, closing.offset),)
        elif has_exited_well and launch.settings.values.get(self.rules.only_validates):
            message = f"It only validated, as {self.rules.only_validates} asks, and finished."
            return Ending(State.FINISHED, message=message, brief="finished")
        elif has_exited_well and not self.rules.always_exits_well and not self._is_short_of_plan():
            evidence = (_evidence(self.exits[0], "exit code 0"),)
        else:
            return None
        message = "It finished" + ("" if self.last is None else f" at step {self.last:,}")
        if first and first.sign.is_fatal and first.sign.function and not first.sign.is_relayed:
            words = wording.words_of(first.sign)  # The script went on after training, as to save the model.
            message, evidence = (
                f"{message}, but then {words.clause}.",
                (_evidence(first, words.clause), *evidence),
            )
            return Ending(State.FINISHED, message=message, brief="finished", evidence=evidence, is_odd=True)
        notes: tuple[str, ...] = ()
        late = errors_of.at_shutdown(errors)
        self.errors = replace(errors, survived=errors.survived[: len(errors.survived) - len(late)])
        if noise := next(iter(late), None) or first or next(iter(errors.ending), None):
            what = wording.words_of(noise.sign).brief
            notes = (f"It printed errors as it shut down ({what}), which cost no step.",)
            evidence += (_evidence(noise, f"{what} at shutdown"),)
        return Ending(State.FINISHED, message=f"{message}.", brief="finished", evidence=evidence, notes=notes)

    def _is_short_of_plan(self) -> bool:
        """A job that logs only now and then, as at an episode's end, leaves its last steps unlogged."""
        left = progress.steps_left(self.launch)
        if left is None:
            return bool(self.planned)
        unlogged = int(np.diff(self.launch.steps).max(initial=1)) - 1
        return left > max(2 * unlogged, thresholds.UNLOGGED_SHARE * (self.planned or 0))

    def _bad(self) -> Ending | None:
        errors, launch = self.errors, self.launch
        if first := errors_of.first_error(errors):
            return self._failed(first)
        if timeouts := errors.of_kind(Kind.TIMEOUT):
            return replace(self._timed_out(timeouts, hang.blame(launch, stood_still=True)), stood_still=True)
        stops = errors.of_kind(Kind.TIME_LIMIT, Kind.PREEMPTED) or errors.of_kind(Kind.CANCELLED)
        if errors.ending and not stops:
            return self._failed(self._best_echo())
        quiet = progress.silence(launch)
        quiet = quiet if quiet and quiet.time_s > progress.hang_s(launch) and not errors.attempts else None
        found = self._silent(quiet) if quiet else self._told(State.HUNG, "collective", "", self._phase())
        found = replace(found, stood_still=quiet is not None)
        if (blame := hang.blame(launch, found.stood_still)) and blame.is_stuck:
            return self._blamed(found, blame)
        if quiet:
            return found
        if not stops:
            return None
        words = wording.words_of(stops[0].sign)
        found = self._told(State.STOPPED, stops[0].sign.kind.value, words.clause, self._phase())
        evidence, advice = (_evidence(stops[0], words.clause),), words.advice
        # A scheduler's own stamp may be in another time zone.
        if stops[0].sign.form in ("terminated", "interrupt") and (over_s := progress.unexplained_s(launch)):
            advice = f"Its clock shows {duration(over_s * 1e9)} in which no step ended, so it may have hung."
        return replace(found, brief=words.brief, advice=advice, evidence=evidence)

    def _best_echo(self) -> Seen:
        """With no first error in the files, this is what comes nearest to it."""
        order = ("node_dead", "engine_dead", "worker_dead", "lost_peer", "exit", "member")
        ending = self.errors.ending
        if not self.errors.of_kind(Kind.ECHO):  # A rank may print its error, and then exit by itself.
            for each in reversed(self.errors.caught):
                exits = (e for e in ending if e.sign.figures.get("code", 1) > 0)
                if each.sign.function and any(e.sign.rank in (None, each.sign.rank) for e in exits):
                    return each
        return min(ending, key=lambda each: (*order, each.sign.form).index(each.sign.form))

    def _failed(self, first: Seen) -> Ending:
        sign, errors = first.sign, self.errors
        is_own = sign.kind not in (Kind.ECHO, Kind.EXIT)
        same = errors_of.alike(errors, first) if is_own else []
        blamed = errors_of.failed_ranks(errors, first) if is_own else ()
        # The same error may come twice, and only once with the calls that led to it.
        phase = self._phase([first, *same])
        words = wording.words_of(sign, _named(errors_of.ranks_of(same)))
        advice = words.advice
        if sign.form == "device_memory":
            advice = wording.device_memory_advice(
                sign, phase, self.launch.likely_framework, self.launch.settings
            )
        vanished = sign.form in ("worker_dead", "node_dead")
        cause = sign.kind if is_own else Kind.KILLED if vanished else Kind.EXCEPTION
        evidence = [_evidence(first, words.clause)]
        evidence += [_evidence(e, "the same, with its rank") for e in same if sign.rank != e.sign.rank][:1]
        echoes = [each for each in errors.of_kind(Kind.ECHO, Kind.TIMEOUT) if is_own]
        evidence += [_evidence(each, "an echo of it") for each in echoes[:1]]
        notes = []
        if others := tuple(rank for rank in errors_of.ranks_of(echoes) if rank not in blamed):
            notes.append(f"The errors of {_named(others)} are only its echo.")
        found = self._told(State.FAILED, cause.value, words.clause, phase)
        return replace(
            found,
            ranks=blamed,
            brief=words.brief,
            advice=advice,
            evidence=tuple(evidence),
            notes=tuple(notes),
            memory_limit_bytes=round(sign.figures.get("total_bytes", 0)) or None,
        )

    def _timed_out(self, timeouts: list[Seen], blame: Blame | None) -> Ending:
        first = timeouts[0].sign
        same = [each for each in timeouts if each.sign.form == first.form]
        names = list(dict.fromkeys(each.sign.name for each in same if each.sign.name))
        who = _named(errors_of.ranks_of(same))
        if any(each.sign.is_folded for each in same):
            who = f"{who} and others" if who else "several ranks"
        clause = wording.timeout_clause(first, who, names[:_EVIDENCE_SHOWN])
        cause = "silent" if first.form == "engine_stuck" else "collective"
        firsts = list({each.sign.rank: each for each in reversed(timeouts)}.values())[::-1]
        firsts.sort(key=lambda each: each is not timeouts[0])
        evidence = tuple(
            _evidence(each, wording.timeout_clause(each.sign, _named(errors_of.ranks_of([each]))))
            for each in firsts[:_EVIDENCE_SHOWN]
        )
        found = self._told(State.HUNG, cause, clause, self._phase())
        found = replace(found, evidence=evidence, waited_s=first.figures.get("timeout_ms", 0) / 1e3)
        if blame and blame.is_stuck and blame.ranks:
            return self._blamed(found, blame)
        if cause == "silent":
            return replace(found, brief="engine stuck")
        if (rank := errors_of.silent_rank(self.launch, self.errors)) is not None:
            message = f"Rank {rank} alone printed no timeout, so it is probably the one that they waited for."
            advice = f"Look at what rank {rank} did last. To see its stack next time:"
            silent = Blame(True, (rank,), "likely", message, advice=advice)
            return replace(self._blamed(found, silent), commands=wording.RECORDING)
        message = "A rank that times out is a victim, and the log does not show whom they waited for."
        return self._blamed(found, blame if blame and blame.is_stuck else Blame(True, (), "none", message))

    def _blamed(self, found: Ending, blame: Blame) -> Ending:
        head, tail = found.message, self._loss()[1]
        head = head.removesuffix(tail).rstrip() if tail else head
        return replace(
            found,
            ranks=blame.ranks,
            message=" ".join(filter(None, (head, blame.message, tail))),
            brief=f"waiting for {_named(blame.ranks)}" if blame.ranks else "in a collective",
            evidence=(*blame.evidence, *found.evidence),
            advice=blame.advice or ("" if blame.ranks else wording.TO_RECORD),
            commands=() if blame.ranks or blame.advice else wording.RECORDING,
        )

    def _silent(self, quiet: progress.Silence) -> Ending:
        lasted, evidence = duration(quiet.time_s * 1e9), self._last_step_line("the last step")
        usual = duration((progress.usual_s(self.launch) or 0) * 1e9)
        clause = f"its log went on for {lasted} with no step, against the usual {usual}"
        if begun := self._open_timer():
            trail, timer = begun
            against = f", against the usual {duration(timer.value * 1e9)}" if timer.value else ""
            if (open_s := trail.clock.last_s - timer.after_s) > quiet.time_s / 2:
                clause = f"{timer.name} began and had not ended {duration(open_s * 1e9)} later{against}"
                evidence = (
                    Evidence(trail.source, f"{timer.name} begins", timer.line, timer.offset),
                    *evidence,
                )
        found = self._told(State.HUNG, "silent", clause, self._phase())
        return replace(
            found,
            brief=f"no step for {lasted}",
            evidence=evidence,
            advice="If it is still alive, take its ranks' stacks, and give the files with the log:",
            commands=wording.RECORDING[-1:],
        )

    def _open(self) -> Ending:
        """Nothing says that it has ended."""
        launch, left = self.launch, progress.steps_left(self.launch)
        if hang.has_only_dumps(launch) and not len(launch.steps) and hang.blame(launch):
            return Ending(message="The dumps do not show a hang, and no log says how the job ended.")
        is_live = self.is_last and time.time() - progress.moved_at_s(launch) < progress.stall_s(launch)
        state = State.RUNNING if is_live and (launch.trails or len(launch.steps)) else State.UNKNOWN
        evidence, brief = (
            self._last_step_line("the last step"),
            f"{plural(left, 'step')} left" if left else "",
        )
        found = Ending(state, None, self._step(None), None, (), "", brief, evidence, self._loss()[0])
        if self.errors.attempts:
            return replace(
                found, message="It was started again after it had ended, and has finished no step since."
            )
        if self.exits:
            return self._exited(found)
        if self.last is not None:
            message = (
                f"It has reached step {self._of_planned(self.last)}, and nothing says that it has ended."
            )
        elif launch.untimed_rows:
            message = f"It has logged {plural(launch.untimed_rows, 'line')} of metrics, with no times."
        else:
            message = f"Its log stops {self._before_steps()}, and nothing says that it has ended."
            if (begun := self._open_timer()) and (open_s := begun[0].clock.last_s - begun[1].after_s) > 0:
                message += f" Its {begun[1].name} began and had not ended {duration(open_s * 1e9)} later."
        return replace(found, message=message)

    def _before_steps(self) -> str:
        """Says where a launch with no step stands. Only wandb's record begins after the start-up."""
        launch, step = self.launch, self._step(None)
        if step is not None:
            return f"in step {self._of_planned(step)}"
        is_started = any(each.clock.is_epoch for each in launch.trails)
        if is_started and launch.settings.values.get(self.rules.validates_first):
            if not any(map(launch.framework.logs.validation_key.match, launch.series.names)):
                return "before its first validation was done"
            return "after its first validation, with no step logged"
        return "before any step was logged"

    def _exited(self, found: Ending) -> Ending:
        """It gave exit code 0, which does not show that it was done."""
        when = self._before_steps() if self.last is None else f"after step {self._of_planned(self.last)}"
        advice = ""
        if self.rules.always_exits_well:
            advice = "Its framework gives wandb that code even when it crashes, so see the job's console."
        message = f"It exited {when}, with code 0 and no error shown."
        is_early = self.last is None or self._is_short_of_plan()
        return replace(found, state=State.UNKNOWN, step=None, message=message, advice=advice, is_odd=is_early)

    def _told(self, state: State, cause: str, clause: str, phase: str | None) -> Ending:
        step, (checkpoint, loss) = self._step(phase), self._loss()
        if step is not None:
            place = f" in step {self._of_planned(step)}" + (f", {wording.during(phase)}" if phase else "")
        elif self.errors.attempts:
            place = " after it was started again" + (f", {wording.during(phase)}" if phase else "")
        elif self.last is not None:
            place = f" after step {self.last:,}" + (f", {wording.during(phase)}" if phase else "")
        elif rows := self.launch.untimed_rows:
            place = f" after {plural(rows, 'line')} of metrics" + (
                f", {wording.during(phase)}" if phase else ""
            )
        elif self.resumed_at:
            place = f" after it resumed from step {self.resumed_at:,}" + (
                f", {wording.during(phase)}" if phase else ""
            )
        elif phase:
            place = f" {wording.during(phase)}" + (
                "" if phase == START_UP else ", before any step was logged"
            )
        else:
            place = "" if hang.has_only_dumps(self.launch) else " before any step was logged"
        message = f"The job {_VERBS[state]}{place}{f': {clause}' if clause else ''}. {loss}".rstrip()
        is_sure = not self.errors.ending or any(_is_last_word(each.sign) for each in self.errors.ending)
        return Ending(state, cause, step, phase, message=message, checkpoint=checkpoint, is_sure=is_sure)

    def _of_planned(self, step: int) -> str:
        return f"{step:,} of {self.planned:,}" if self.planned else f"{step:,}"

    def _step(self, phase: str | None) -> int | None:
        """The step in progress."""
        if self.errors.attempts or progress.steps_left(self.launch) == 0:
            return None
        if self.last is not None:
            return self.last + 1
        if begun := progress.passed(self.launch, Milestone.IN_STEP):
            return int(begun[-1][1].value or 0)
        has_begun = progress.passed(self.launch, Milestone.LOOP) and phase != START_UP
        return (self.resumed_at or 0) + 1 if has_begun else None

    def _phase(self, first: list[Seen] | None = None) -> str | None:
        """The driver's traceback gives the phase of the whole job, and a worker's only its own."""
        finals = [each for each in self.errors.ending if each.sign.is_final]
        for found in (finals, first or [], self.errors.ending):
            phases = {each.sign.phase for each in found if each.sign.phase}
            # An engine that starts late, or a reward model that loads, is no start-up of the job.
            phases -= {START_UP} if self.last is not None and not self.errors.attempts else set()
            if len(phases) == 1:
                return phases.pop()
        if begun := self._open_timer():
            rules = self.launch.framework.logs
            return rules.phases.get(begun[1].name) or rules.occasional.get(begun[1].name)
        return None

    def _open_timer(self) -> tuple[Trail, Passed] | None:
        """The innermost timer that began after the last step and never ended."""
        groups = self.launch.framework.logs.groups
        found = [
            (trail, each)
            for trail, each in progress.passed(self.launch, Milestone.IN_PHASE)
            if each.name not in groups and (not len(trail.offsets) or each.offset > trail.offsets[-1])
        ]
        return found[-1] if found else None

    def _loss(self) -> tuple[int | None, str]:
        """The last good checkpoint, and a sentence on what came after it."""
        saves, steps = progress.checkpoints(self.launch), self.launch.steps
        if saves is None or not len(steps):
            return None, ""
        checkpoint = int(saves[-1]) if len(saves) else self.resumed_at
        if checkpoint is None:
            if not progress.never_saved(self.launch):
                return None, ""  # The log begins in the middle of the run.
            return (
                None,
                f"No checkpoint was logged, so a restart loses {plural(len(steps), 'finished step')}.",
            )
        lost = (self.last or 0) - checkpoint
        tail = f"a restart loses {plural(lost, 'finished step')}" if lost > 0 else "no finished step is lost"
        return checkpoint, f"The last good checkpoint is that of step {checkpoint:,}, so {tail}."

    def _last_step_line(self, what: str) -> tuple[Evidence, ...]:
        trail = max(
            (each for each in self.launch.trails if len(each.steps)), key=lambda t: t.steps[-1], default=None
        )
        if trail:
            return (Evidence(trail.source, what, int(trail.lines[-1]), int(trail.offsets[-1])),)
        return tuple(Evidence(each.source, what) for each in self.launch.files[:1] if len(self.launch.steps))

    def _survived_steps(self) -> tuple[int, ...]:
        steps = set()
        for sign, trail in self.errors.survived:
            at = int(trail.offsets.searchsorted(sign.offset))
            if 0 < at < len(trail.steps) and sign.kind is not Kind.EXIT:
                steps.add(int(trail.steps[at]))
        return tuple(sorted(steps))

    def _other_errors(self, found: Ending) -> list[str]:
        notes = []
        shown = {(each.path, each.line) for each in found.evidence}
        caught = [
            e.sign
            for e in self.errors.caught
            if e.sign.function and e.sign.line and (e.trail.source.shown_path, e.sign.line) not in shown
        ]
        if caught and found.state is not State.FINISHED and not self.errors.ending:
            last = caught[-1]
            notes.append(f"Its last error, {last.name} in {last.function} at line {last.line:,}, was caught.")
        placed = [each for each in self.errors.survived if each.sign.kind is not Kind.EXIT and each.sign.line]
        earlier = [
            s for s, trail in placed if s.is_final and len(trail.offsets) and s.offset < trail.offsets[0]
        ]
        if earlier:
            what = f"{wording.words_of(earlier[-1]).brief} at line {earlier[-1].line:,}"
            notes.append(f"An earlier start in the same file ended badly ({what}).")
        if survived := [sign for sign, _ in placed if not earlier or sign.offset > earlier[-1].offset]:
            first = survived[0]
            what = f"{wording.words_of(first).brief or 'a timeout'} at line {first.line:,}"
            what = what if len(survived) == 1 else f"the first is {what}"
            # Of very many errors, only the first and the last are read.
            count = plural(len(survived), "error") if len(survived) < _MANY else f"over {_MANY - 1:,} errors"
            notes.append(f"It went on after {count} ({what}).")
        stops = self.errors.of_kind(Kind.TIME_LIMIT, Kind.PREEMPTED, Kind.CANCELLED)
        if stops and found.state in (State.FAILED, State.HUNG):
            notes.append(_sentence(f"later {wording.words_of(stops[0].sign).clause}"))
        return notes
