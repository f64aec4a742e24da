"""Saves a bench's files. A failure does not stop the user: it becomes a warning on every page."""

from collections.abc import Iterator
from contextlib import contextmanager

import core

from ..saved.records import Saved
from ..saved.store import Store


class Saver:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.problem: str | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A write that fails in here sets `problem`. One that succeeds does not clear it."""
        try:
            yield
        except (OSError, core.InputError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
            self.problem = (
                f"Your work is not being saved in {self.store.folder}. {str(cause).removesuffix('.')}. "
                "It stays here until the server stops, and you can download the plan on the Export page."
            )

    def save(self, name: str, record: Saved) -> None:
        with self.attempt():
            self.store.write(name, record)
            self.problem = None
