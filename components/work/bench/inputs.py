"""What is known about the inputs in use: where they come from, their ranges and their preview."""

import core

from ..files.access import confined
from .document import Document


class InputState:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.previewed: tuple[str, core.Preview] | None = None  # With the `key` of its inputs.

    @property
    def key(self) -> str:
        return self._document.inputs_key

    @property
    def ranges(self) -> core.Ranges | None:
        """Activation ranges on these inputs, made-up ones too."""
        return self._document.planner.ranges_on(self._document.samples_key)

    @property
    def preview(self) -> core.Preview | None:
        """None until it has been loaded."""
        key, preview = self.previewed or (None, None)
        return preview if key == self.key else None

    def load_preview(self) -> core.Preview:
        with self._document.lock:
            key, spec, preview = self.key, self._document.work.inputs, self.preview
        if preview is None or self._document.lacks_inputs:
            preview = core.preview_inputs(self._document.model, confined(spec))
            self.previewed = key, preview
        return preview

    @property
    def provenance(self) -> str:
        """One of "real", "built-in" and "synthetic". A file may hold samples that were made up."""
        spec, ranges, preview = self._document.work.inputs, self.ranges, self.preview
        if spec.path is None:
            return "built-in" if spec.is_built_in else "synthetic"
        return preview.provenance if preview else "synthetic" if ranges and ranges.synthetic else "real"

    @property
    def synthetic(self) -> bool:
        return self.provenance != "real"
