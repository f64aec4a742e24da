"""The latest results of blame and of the search."""

import core

from ..saved.records import SavedBlame, SavedFileBlame, SavedTuning
from .document import Document


class SearchResults:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.blame = document.store.read("blame.json", SavedBlame)
        self.file_blame = document.store.read("file_blame.json", SavedFileBlame)
        self.tuning = document.store.read("tuning.json", SavedTuning)

    def keep(self, **results: SavedBlame | SavedFileBlame | SavedTuning) -> None:
        """Replace these attributes, and their files."""
        for name, result in results.items():
            setattr(self, name, result)
            self._document.saver.save(f"{name}.json", result)

    def plan_blame(self) -> core.Blame | None:
        """The blame of the current plan on the current inputs. Its node errors hold under any bounds."""
        return saved.blame if (saved := self.blame) and self._document.is_current(saved) else None

    def current_blame(self) -> core.Blame | None:
        """The same, if its ranking also holds for the current bounds."""
        return self.plan_blame() if self.blame and self.blame.is_for(self._document.work.bounds) else None
