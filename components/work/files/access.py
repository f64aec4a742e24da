"""Which files a visitor may name."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

import core
from core import internal

from ..saved.store import entries_under
from .sources import SAMPLES, hub_folder, uploads_folder


def launch_options() -> internal.LaunchOptions:
    """What this server was started with."""
    return internal.LaunchOptions.parse(*sys.argv[1:])


def is_server_file(path: str) -> bool:
    """A file that the operator named, a sample, an upload or a download. These need no permission."""
    named, real = launch_options(), Path(os.path.realpath(path))
    is_ours = any(map(real.is_relative_to, (SAMPLES, uploads_folder(), hub_folder())))
    return is_ours or Path(path) in (named.model, named.inputs, named.mixed)


def require_in_root(*paths: str | None) -> None:
    """For files that were chosen earlier. Each may have become a link since."""
    rules = Access(launch_options().root)
    if not all(map(rules.allows, filter(None, paths))):
        raise rules.refusal()


def require_folder_in_root(folder: Path, files: Iterable[Path] = ()) -> None:
    """For a model folder, whose export copies all that is in it. `files` are those that it reads, wherever they lie."""
    if launch_options().root and not is_server_file(str(folder)):
        require_in_root(*map(str, (folder, *files, *entries_under(folder))))


def confined(spec: core.InputSpec) -> core.InputSpec:
    """With the root, against which the library checks each file as it opens it. A link can appear at any time."""
    root = launch_options().root
    return spec.model_copy(update={"root": str(root)}) if root and spec.path and not is_server_file(spec.path) else spec


@dataclass(frozen=True)
class Access:
    """With a `root`, paths stay inside it. A server that is `exposed` beyond loopback takes none without one."""

    root: Path | None = None
    exposed: bool = False

    @property
    def is_shared(self) -> bool:
        return self.root is not None or self.exposed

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
        if not self._within(path) or not all(map(self._within, entries_under(path))):
            raise self.refusal()
        return path

    def refusal(self) -> core.InputError:
        return core.InputError(f"This server uses files under {self.root} only. Choose one there, or upload it.")

    def allows(self, path: str) -> bool:
        """Whether saved work may use this file: it may have been saved by a server with other rules."""
        return not self.is_shared or self._within(Path(path)) or is_server_file(path)

    def allows_inputs(self, spec: core.InputSpec) -> bool:
        """A shared server runs no function, except the one that its operator started it with."""
        if spec.function and self.is_shared and Path(spec.path or "") != launch_options().inputs:
            return False
        return all(map(self.allows, filter(None, (spec.path, spec.labels, spec.processor))))

    def require_inputs(self, spec: core.InputSpec) -> None:
        if self.allows_inputs(spec):
            return
        if spec.function:
            raise core.InputError(
                "This server is shared, so it runs no code. Freeze the samples on your own machine with "
                "halfwise inputs, and upload those."
            )
        raise self.refusal()

    def _within(self, path: Path) -> bool:
        return self.root is not None and Path(os.path.realpath(path)).is_relative_to(self.root)


def access() -> Access:
    """This server's rules."""
    return Access(launch_options().root, exposed=not internal.is_loopback(st.get_option("server.address")))
