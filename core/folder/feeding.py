"""Each component's samples, and the ranges that they show."""

import copy
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from ..data.chain import Chain
from ..data.inputs import Inputs
from ..data.spec import InputSpec
from ..diagnostics import cause_of
from ..errors import NOT_RUNNABLE, DeviceError, InputError
from ..evaluate.calibration import calibrated, measure_ranges, ranges_for
from ..inputs.built_in.choose import built_in_inputs
from ..inputs.load import InputSource, load_inputs, recorded_inputs
from ..inputs.recorded import record
from ..model.ranges import Ranges
from ..progress import Progress
from ..text import format_count
from .contents import Folder
from .counterparts import with_shared_peaks
from .plan import FolderPlan, about

UNUSED = "No component takes the inputs that were given, so they were not used."


class FolderInputs:
    """The user's inputs go to the folder's head. A component that none reach gets the built-in ones."""

    def __init__(self, folder: Folder, source: "Inputs | InputSource" = None) -> None:
        self.folder, self._source, self._loaded = folder, source, dict[str, Inputs]()
        self._is_given = source is not None and not (isinstance(source, InputSpec) and source.is_built_in)

    @functools.cached_property
    def heads(self) -> Inputs | None:
        """What the head is fed. None if there is no head."""
        return self._load(self.folder.head, self._source) if self.folder.head else None

    @functools.cached_property
    def built_in(self) -> Inputs | None:
        """The built-in inputs of a chain's head, unless those are what it is fed anyway."""
        found = built_in_inputs(self.folder.chain.head, self.heads) if self.folder.chain else None
        return None if found is None or (self.heads and found.digest == self.heads.digest) else found

    @functools.cached_property
    def as_run(self) -> Folder:
        """The folder, but without its chain if that generates from neither these inputs nor the built-in ones."""
        chain = self.folder.chain
        if not chain or not (failure := _why_not_generated(chain, self.heads)):
            return self.folder
        if self.built_in and not _why_not_generated(chain, self.built_in):  # So the user's inputs are at fault.
            raise failure
        return self.folder.unchained(cause_of(failure.message))

    def generate(self, progress: Progress) -> None:
        """Makes the fp32 generation now, with its progress shown. It would else be made on first use."""
        if self.folder.chain:
            _why_not_generated(self.folder.chain, self.heads, progress)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was made of the inputs."""
        chain, heads = self.as_run.chain, self.heads
        if heads is None or self.as_run.head is None:
            return (UNUSED,) * self._is_given
        if chain and (recording := record(chain, heads)).cut:
            texts = format_count(recording.cut, "text")
            return (*heads.notes, f"Generating was cut off after {recording.limit:,} tokens, in {texts}.")
        return heads.notes

    @property
    def paths(self) -> tuple[Path, ...]:
        """As `Inputs.paths`. Made-up inputs are not loaded for this, since that runs the model."""
        is_made_up = self._source is None or (isinstance(self._source, InputSpec) and self._source.path is None)
        return () if is_made_up or not self.heads else self.heads.paths

    def of(self, name: str) -> Inputs:
        if name not in self._loaded:
            self._loaded[name] = self._made_for(name)
        return self._loaded[name]

    def _made_for(self, name: str) -> Inputs:
        folder, heads = self.as_run, self.heads
        if heads is None or not folder.takes_inputs(name):
            return self._load(name, None)
        if name not in folder.chained or name == folder.head:  # Such a component has the head's own inputs.
            own = copy.copy(heads)
            own.spec = heads.spec.changed(generate=0 if folder.chain else heads.spec.generate)  # The chain generates.
            return own
        if not heads.spec.is_built_in:
            try:
                return recorded_inputs(folder.components[name], heads)
            except InputError as error:
                if error.code != "no_steps":
                    raise
        return self._load(name, heads.spec.for_samples(None).changed(generate=0, kinds={}))

    def _load(self, name: str, source: "Inputs | InputSource") -> Inputs:
        try:
            return source if isinstance(source, Inputs) else load_inputs(self.folder.components[name], source)
        except (InputError, DeviceError) as error:
            if error.code in NOT_RUNNABLE and len(self.folder.components) > 1:
                raise type(error)(about(name, error.message)) from None
            raise

    def for_ranges(self, name: str) -> Inputs:
        """Synthetic inputs show less than the built-in ones do."""
        inputs = self.of(name)
        return (inputs.synthetic and built_in_inputs(self.folder.components[name], inputs)) or inputs


def _why_not_generated(chain: Chain, inputs: Inputs | None, progress: Progress | None = None) -> InputError | None:
    try:
        if inputs:
            record(chain, inputs, progress)
    except InputError as error:
        if error.code != "cannot_run":
            raise
        return error
    return None


def as_folder_inputs(folder: Folder, inputs: FolderInputs | Inputs | InputSource) -> FolderInputs:
    return inputs if isinstance(inputs, FolderInputs) else FolderInputs(folder, inputs)


def _shared(inputs: FolderInputs, measure: Callable[[str, Progress], Ranges], progress: Progress) -> dict[str, Ranges]:
    folder, found = inputs.folder, dict[str, Ranges]()
    count = len(folder.components)
    inputs.generate(progress.part(0, 0))
    for at, name in enumerate(folder.components):
        step = progress.part(at / count, (at + 1) / count, f"Measuring the ranges of {name}")
        step.step(0, "")
        found[name] = measure(name, step)
    return with_shared_peaks(folder.decoders, folder.groups, found)


def folder_ranges(inputs: FolderInputs, progress: Progress) -> Mapping[str, Ranges]:
    """As `measure_ranges`, by component. Decoders get each other's peaks."""
    models = inputs.folder.components
    return _shared(inputs, lambda name, step: measure_ranges(models[name], inputs.of(name), step), progress)


def with_ranges(plan: FolderPlan, inputs: FolderInputs, progress: Progress) -> FolderPlan:
    """With the ranges that a conversion would measure, and without any fusion that fails."""
    if plan.replayed:
        return plan
    plans, done = plan.plans, {}
    ranges = _shared(
        inputs, lambda name, step: ranges_for(plans[name], inputs.for_ranges(name), step), progress.part(0, 0.7)
    )
    for at, (name, one) in enumerate(plans.items()):
        step = progress.part(0.7 + 0.3 * at / len(plans), 0.7 + 0.3 * at / len(plans))
        step.step(0, f"Planning {name}")
        done[name] = calibrated(one, inputs.for_ranges(name), step, ranges[name])
    return plan.with_plans(done)
