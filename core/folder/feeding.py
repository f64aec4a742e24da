"""Each component's samples, and the ranges that they show."""

import copy
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from ..data.inputs import Inputs
from ..data.spec import InputSpec
from ..errors import NOT_RUNNABLE, DeviceError, InputError
from ..evaluate.calibration import calibrated, measure_ranges, ranges_for
from ..inputs.built_in.choose import built_in_inputs
from ..inputs.load import InputSource, load_inputs, recorded_inputs
from ..model.ranges import Ranges
from ..progress import Progress
from .contents import Folder
from .counterparts import with_shared_peaks
from .plan import FolderPlan, about

UNUSED = "No component takes the inputs that were given, so they were not used."


class FolderInputs:
    """The user's inputs go to the folder's head. A component that none reach gets the built-in ones."""

    def __init__(self, folder: Folder, source: "Inputs | InputSource" = None) -> None:
        self.folder, self._source, self._loaded = folder, source, dict[str, Inputs]()
        is_given = source is not None and not (isinstance(source, InputSpec) and source.is_built_in)
        self.notes = (UNUSED,) * (is_given and folder.head is None)

    @functools.cached_property
    def heads(self) -> Inputs | None:
        """What the head is fed. None if there is no head."""
        return self._load(self.folder.head, self._source) if self.folder.head else None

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
        folder, heads = self.folder, self.heads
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
        return built_in_inputs(self.folder.components[name], inputs) or inputs if inputs.synthetic else inputs


def _shared(folder: Folder, measure: Callable[[str, Progress], Ranges], progress: Progress) -> dict[str, Ranges]:
    count, found = len(folder.components), dict[str, Ranges]()
    for at, name in enumerate(folder.components):
        step = progress.part(at / count, (at + 1) / count, f"Measuring the ranges of {name}")
        step.step(0, "")
        found[name] = measure(name, step)
    return with_shared_peaks(folder.decoders, folder.groups, found)


def folder_ranges(inputs: FolderInputs, progress: Progress) -> Mapping[str, Ranges]:
    """As `measure_ranges`, by component. Decoders get each other's peaks."""
    models = inputs.folder.components
    return _shared(inputs.folder, lambda name, step: measure_ranges(models[name], inputs.of(name), step), progress)


def with_ranges(plan: FolderPlan, inputs: FolderInputs, progress: Progress) -> FolderPlan:
    """With the ranges that a conversion would measure, and without any fusion that fails."""
    if plan.replayed:
        return plan
    plans, done = plan.plans, {}
    ranges = _shared(
        plan.folder, lambda name, step: ranges_for(plans[name], inputs.for_ranges(name), step), progress.part(0, 0.7)
    )
    for at, (name, one) in enumerate(plans.items()):
        step = progress.part(0.7 + 0.3 * at / len(plans), 0.7 + 0.3 * at / len(plans))
        step.step(0, f"Planning {name}")
        done[name] = calibrated(one, inputs.for_ranges(name), step, ranges[name])
    return plan.with_plans(done)
