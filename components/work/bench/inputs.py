"""What is known about the inputs in use: where they come from, their ranges and their preview."""

import core

from ..files.access import confined
from .component import Component


class InputState:
    def __init__(self, component: Component) -> None:
        self._component, self._document = component, component.document

    @property
    def key(self) -> str:
        return self._document.inputs_key

    @property
    def model(self) -> core.Model:
        """The one that takes them. In a folder, it feeds the others."""
        return self._document.models[self._document.first]

    @property
    def are_taken(self) -> bool:
        """False for a folder whose components are not chained, and so are only run on the built-in inputs."""
        return self._document.folder is None or self._document.folder.head is not None

    @property
    def ranges(self) -> core.Ranges | None:
        """This component's activation ranges on these inputs, made-up ones too."""
        return self._ranges_of(self._component.name)

    def _ranges_of(self, name: str) -> core.Ranges | None:
        return self._document.planners[name].ranges_on(self._document.samples_key)

    @property
    def preview(self) -> core.Preview | None:
        """None until it has been loaded."""
        key, preview = self._document.previewed or (None, None)
        return preview if key == self.key else None

    def load_preview(self) -> core.Preview:
        with self._document.lock:
            key, spec, preview = self.key, self._document.work.inputs, self.preview
        if preview is None or self._document.lacks_inputs:
            preview = core.preview_inputs(self.model, confined(spec))
            self._document.previewed = key, preview
        return preview

    @property
    def provenance(self) -> str:
        """One of "real", "built-in" and "synthetic". A file may hold samples that were made up."""
        spec, ranges, preview = self._document.work.inputs, self._ranges_of(self._document.first), self.preview
        if spec.path is None:
            return "built-in" if spec.is_built_in else "synthetic"
        return preview.provenance if preview else "synthetic" if ranges and ranges.synthetic else "real"

    @property
    def synthetic(self) -> bool:
        return self.provenance != "real"
