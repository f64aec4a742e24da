"""Which files a visitor may name."""

import os
from dataclasses import dataclass
from pathlib import Path

import core

from .sources import SAMPLES
from .store import data_folder


@dataclass(frozen=True)
class Access:
    """With a `root`, paths stay inside it. A server that is `exposed` beyond loopback takes none without one."""

    root: Path | None = None
    exposed: bool = False

    def path(self, typed: str) -> Path:
        """The absolute path that a visitor typed. A relative one starts at the root, if there is one."""
        typed = typed.strip().strip("\"'")
        if not typed or "\0" in typed:
            raise core.InputError("Type a path first.")
        if self.root is None:
            if self.exposed:
                raise core.InputError(
                    "This server is open to other machines, so it takes no paths. Upload the file, "
                    "or start it with halfwise ui --root FOLDER."
                )
            return Path(os.path.abspath(os.path.expanduser(typed)))
        path = Path(os.path.realpath(self.root / typed))
        if not self._within(path) or (path.is_dir() and not all(map(self._within, path.rglob("*")))):
            raise core.InputError(f"This server uses files under {self.root} only. Choose one there, or upload it.")
        return path

    def allows(self, path: str) -> bool:
        """Whether saved work may use this file: it may have been saved by a server with other rules."""
        if self.root is None and not self.exposed:
            return True
        ours = (SAMPLES, data_folder() / "uploads", data_folder() / "hub")
        return self._within(Path(path)) or any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in ours)

    def _within(self, path: Path) -> bool:
        return self.root is not None and Path(os.path.realpath(path)).is_relative_to(self.root)
