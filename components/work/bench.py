"""One model's live work. All tabs that show the model share one bench, and every change is saved at once."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import core

from .activity import Activity, Carrying, Outcome
from .planner import Planner
from .records import (
    Choice,
    Run,
    Saved,
    SavedBlame,
    SavedFileBlame,
    SavedRanges,
    SavedTransfer,
    SavedTuning,
    SavedView,
    Work,
    now,
)
from .store import Store, judging_key, samples_key, short_hash

UNDO_DEPTH = 200
ORIGIN = "origin.json"


class Bench:
    plan: core.Plan
    samples: str  # A hash of what the model is fed, which is all that ranges depend on.
    inputs: str  # That, and a hash of how the outputs are judged.

    def __init__(self, model: core.Model, store: Store, work: Work) -> None:
        """`work` stands in where the store holds none."""
        self.model, self.store, self.work = model, store, work
        self.lock = threading.RLock()
        self.activity: Activity | None = None
        self.timing: core.Task | None = None  # Times the latest run in the background. The next job cancels it.
        self.outcome: Outcome | None = None
        self.tried: str | None = None  # The samples whose ranges were last asked for.
        self.checked: object = None  # What the Export page last asked to be checked.
        self.save_problem: str | None = None
        self.preview: tuple[str, core.Preview] | None = None  # With the `inputs` that it is of.
        self.examples: dict[tuple[int, int], core.Example] = {}  # Those fetched after a run, by its number and theirs.
        self.past: list[Choice] = []
        self.future: list[Choice] = []
        self.blame = store.read("blame.json", SavedBlame)
        self.tuning = store.read("tuning.json", SavedTuning)
        self.file_blame = store.read("file_blame.json", SavedFileBlame)
        self.mixed: tuple[str, core.MixedFile] | None = None  # `work.mixed` once it was read, with its `file_key`.
        transfer = store.read("transfer.json", SavedTransfer)
        self.carrying = Carrying(model, transfer) if transfer else None
        self._described: core.Plan | None = None  # The one in origin.json.
        self._planner = Planner(store)
        self._summarising = threading.Lock()
        self.summarised: tuple[core.Plan, core.Summary] | None = None
        self._runs: dict[int, Run | None] = {}
        self._listed: set[int] = set()  # The runs that were on disk at the last look.
        self._stamp = store.stamp("work.json")
        self._take(store.read("work.json", Work) or work)
        self.refresh()

    # What is known.

    @property
    def summary(self) -> core.Summary:
        """The first one takes a while on a big model, so it waits until it is needed."""
        with self._summarising:
            plan = self.plan
            if self.summarised is None or self.summarised[0] is not plan:
                self.summarised = plan, core.summarise(plan)
            return self.summarised[1]

    @property
    def ranges(self) -> core.Ranges | None:
        """Activation ranges on the current inputs, made-up ones too."""
        return self._planner.ranges_on(self.samples)

    @property
    def waiting(self) -> core.InputSpec | None:
        return self.work.waiting

    @property
    def offered(self) -> core.InputSpec:
        """The inputs that the Inputs page edits: those that wait, or else those in use."""
        return self.waiting or self.work.inputs

    @property
    def unchosen_columns(self) -> list[str]:
        """The columns of the table that waits for the user to choose among them. Empty if none does."""
        return list(self.work.waiting_columns) if self.waiting else []

    @property
    def provenance(self) -> str:
        """Where the inputs come from: "real", "built-in" or "synthetic". A file may hold samples that were made up."""
        spec, ranges = self.work.inputs, self.ranges
        if spec.path is None:
            return "built-in" if spec.is_built_in else "synthetic"
        if self.preview and self.preview[0] == self.inputs:
            return self.preview[1].provenance
        return "synthetic" if ranges and ranges.synthetic else "real"

    @property
    def synthetic(self) -> bool:
        return self.provenance != "real"

    @property
    def lacks_inputs(self) -> bool:
        """Whether the file or folder of its real inputs is gone."""
        return bool(self.work.inputs.file) and not os.path.exists(self.work.inputs.file or "")

    @property
    def runs(self) -> list[Run]:
        """The oldest first."""
        return [run for _, run in sorted(self._runs.items()) if run]

    def is_current(self, measured: Run | SavedBlame) -> bool:
        return measured.digest == self.plan.digest and measured.inputs == self.inputs

    def awaits(self, kind: str) -> bool:
        """Whether a job of this kind is under way or queued."""
        activity = self.activity
        return activity is not None and kind in (activity.kind, activity.queued and activity.queued.kind)

    def current_blame(self) -> core.Blame | None:
        """The ranking of this very plan, on these inputs and for these bounds."""
        saved = self.blame
        return saved.blame if saved and self.is_current(saved) and saved.is_for(self.work.bounds) else None

    def current_run(self) -> Run | None:
        """The latest run of this very plan on these inputs."""
        return next((run for run in reversed(self.runs) if self.is_current(run)), None)

    def current_check(self) -> core.Comparison | None:
        """The verdict that decides whether the plan may be exported. None until a run has covered all of that."""
        runs = (run for run in reversed(self.runs) if self.is_current(run) and run.comparison.is_check)
        found = next(map(self.verdict, runs), None)
        return None if found and found.passed is None else found

    def shown_run(self) -> Run | None:
        """The current run, or else the latest of a plan that the user had, which is stale."""
        return self.current_run() or next((run for run in reversed(self.runs) if not run.is_proposal), None)

    def verdict(self, run: Run) -> core.Comparison:
        return run.comparison.judged(self.work.bounds)

    def plan_of(self, run: Run) -> core.Plan:
        return core.parse_plan(self.model, self.store.plan_text(run.plan))

    def revived(self, text: str | bytes) -> core.Plan:
        """A locked plan as an editable one, if resolving its overrides still gives the same model. Else as a replay."""
        locked = core.parse_plan(self.model, text)
        live = self._resolve(self.work.choice.like(locked))
        return live if live.digest == locked.digest else locked

    # Changes.

    def edit(self, **fields: Any) -> None:
        """Change any of `Choice.options`. A replayed plan is resolved anew."""
        with self.changing():
            self._choose(self.work.choice.edited(**fields))

    def replay(self, text: str | bytes) -> None:
        """Take a locked plan exactly as it is recorded."""
        plan = core.parse_plan(self.model, text)
        with self.changing():
            self._choose(Choice.replaying(plan, self.store.keep_plan(plan.to_json())))

    def restore(self, text: str | bytes) -> None:
        with self.changing():
            if (plan := self.revived(text)).replayed:
                self.replay(text)
            else:
                self._choose(self.work.choice.like(plan))

    def take(self, plan: core.Plan) -> None:
        """Start anew from the options, the overrides and the op table of a plan that is no replay."""
        with self.changing():
            basis = self.store.keep_plan(plan.to_json())
            self._choose(Choice().like(plan).model_copy(update={"basis": basis, "since": now()}))

    def undo(self) -> bool:
        return self._travel(self.past, self.future)

    def redo(self) -> bool:
        return self._travel(self.future, self.past)

    def configure(self, **fields: Any) -> None:
        """Change settings: any field of `Work` but the choice."""
        with self.changing():
            self._take(self.work.model_copy(update=fields))
            self._save_work()

    def keep_ranges(self, ranges: SavedRanges) -> None:
        with self.changing():
            name = self._planner.take(ranges)
            self._take(self.work)
            self._save(name, ranges)
            self._describe()

    def keep_view(self, view: SavedView) -> None:
        with self._saving():  # That this small file was saved does not show that the work is.
            self.store.write("view.json", view)

    def keep_blame(self, blame: SavedBlame) -> None:
        self.blame = blame
        self._save("blame.json", blame)

    def keep_file_blame(self, blame: SavedFileBlame) -> None:
        self.file_blame = blame
        self._save("file_blame.json", blame)

    def keep_carrying(self, carrying: Carrying | None) -> None:
        self.carrying = carrying
        if carrying:
            self._save("transfer.json", carrying.saved)
        else:
            with self._saving():
                (self.store.folder / "transfer.json").unlink(missing_ok=True)

    def keep_tuning(self, tuning: SavedTuning) -> None:
        self.tuning = tuning
        self._save("tuning.json", tuning)

    def keep_run(
        self, plan: core.Plan, inputs: str, comparison: core.Comparison, origin: Any, *, set_aside: bool = False
    ) -> Run:
        text, summary = plan.to_json(), core.summarise(plan)
        with self.changing():
            run = Run(
                number=max(self._runs, default=0) + 1,
                origin=origin,
                inputs=inputs,
                plan=short_hash(text),
                digest=plan.digest,
                dtype=plan.dtype,
                overrides=len(plan.overrides),
                summary=summary,
                comparison=comparison,
                set_aside=set_aside,
            )
            with self._saving():
                self.store.keep_plan(text)
            self._keep(run)
        return run

    def amend_run(self, run: Run, **figures: Any) -> None:
        with self.changing():
            self._keep(run.model_copy(update={"comparison": run.comparison.model_copy(update=figures)}))

    def _keep(self, run: Run) -> None:
        self._runs = {**self._runs, run.number: run}
        self._save(f"runs/{run.number}.json", run)

    # Keeping in step with the disk, which another server may share.

    def refresh(self) -> None:
        with self.lock:
            stamp = self.store.stamp("work.json")
            if stamp != self._stamp:
                self._stamp = stamp
                self._take(self.store.read("work.json", Work) or self.work)
            elif self._keys() != (self.samples, self.inputs):
                self._take(self.work)
            listed = set(self.store.run_numbers())
            new = {number: self.store.read_run(number) for number in listed - self._runs.keys()}
            deleted, self._listed = self._listed - listed, listed
            self._runs = {number: run for number, run in self._runs.items() if number not in deleted} | new

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the work, as it is on disk, against other tabs and servers."""
        with self.lock, ExitStack() as held:
            with self._saving():
                held.enter_context(self.store.lock)
            self.refresh()
            yield

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, core.InputError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
            self.save_problem = (
                f"Your work is not being saved in {self.store.folder}. {str(cause).removesuffix('.')}. "
                "It stays here until the server stops, and you can download the plan on the Export page."
            )

    def _save(self, name: str, record: Saved) -> None:
        with self._saving():
            self.store.write(name, record)
            self.save_problem = None

    def _save_work(self) -> None:
        self.work = self.work.model_copy(update={"time": now()})
        self._save("work.json", self.work)
        self._stamp = self.store.stamp("work.json")
        self._describe()

    def _describe(self) -> None:
        """Save the locked plan too: its description of the graph lets overrides carry over if the file is replaced."""
        if self.plan.overrides and self.plan is not self._described:
            plan = self._described = self.plan
            text = (plan.edit() if plan.replayed else plan).to_json()
            with self._saving():
                core.write_bytes(self.store.folder / ORIGIN, text.encode())

    def _resolve(self, choice: Choice) -> core.Plan:
        return self._planner.plan(self.model, choice, self.samples)

    def _keys(self) -> tuple[str, str]:
        """`samples` and `inputs`. Inputs that have gone missing keep their ranges, so that the plan stays as it was."""
        spec, measured = self.work.inputs, self._planner.real
        samples = measured.inputs if measured and self.lacks_inputs else samples_key(spec)
        return samples, samples + judging_key(spec)

    def _take(self, work: Work) -> None:
        before, self.work = self.work, work
        try:
            self.samples, self.inputs = self._keys()
            self.plan = self._resolve(work.choice)
        except Exception:
            self.work = before
            self.samples, self.inputs = self._keys()
            raise

    def _choose(self, choice: Choice) -> None:
        before = self.work.choice
        if choice != before:
            self._take(self.work.model_copy(update={"choice": choice}))
            self.past, self.future = [*self.past[-UNDO_DEPTH:], before], []
            self._save_work()

    def _travel(self, source: list[Choice], target: list[Choice]) -> bool:
        with self.changing():
            if not source:
                return False
            before = self.work.choice
            self._take(self.work.model_copy(update={"choice": source[-1]}))
            source.pop()
            target.append(before)
            self._save_work()
            return True
