"""One model's latest results of blame and of the search."""

import core

from ..saved.records import SavedBlame, SavedFileBlame, SavedTuning
from .component import Component


class SearchResults:
    def __init__(self, component: Component) -> None:
        self._component, self._document, store = component, component.document, component.document.store
        self.blame = store.read(component.file("blame.json"), SavedBlame)
        self.file_blame = store.read(component.file("file_blame.json"), SavedFileBlame)
        self.tuning = store.read(component.file("tuning.json"), SavedTuning)

    def keep(self, **results: SavedBlame | SavedFileBlame | SavedTuning) -> None:
        """Replace these attributes, and their files."""
        for name, result in results.items():
            setattr(self, name, result)
            self._document.saver.save(self._component.file(f"{name}.json"), result)

    def plan_blame(self) -> core.Blame | None:
        """The blame of the current plan on the current inputs. Its node errors hold under any bounds."""
        return saved.blame if (saved := self.blame) and self._component.is_current(saved) else None

    def current_blame(self) -> core.Blame | None:
        """The same, if its ranking also holds for the current bounds."""
        return self.plan_blame() if self.blame and self.blame.is_for(self._document.work.bounds) else None
