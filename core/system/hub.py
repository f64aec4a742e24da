"""What the library and the workbench share about Hugging Face: its error messages, and the layout of its cache."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import HalfwiseError, InputError

_SNAPSHOT = re.compile(r"(.*/models--([^/]+?)--([^/]+))/snapshots/([^/]+)/")


class Snapshot(NamedTuple):
    """One commit of a repository in the cache."""

    repository: str  # As owner/name.
    commit: str
    stores: tuple[Path, Path]  # Where its links lead: the repository's own blobs, and those that all of them share.


def snapshot_of(file: Path) -> Snapshot | None:
    if not (found := _SNAPSHOT.match(file.as_posix())):
        return None
    folder = Path(found[1])
    return Snapshot(f"{found[2]}/{found[3]}", found[4], (folder / "blobs", folder.parent / "blobs"))


@contextlib.contextmanager
def asking(repository: str, revision: str | None = None, file: str = "") -> Iterator[None]:
    """Turns a failed request into a cause and a remedy."""
    from huggingface_hub import errors, utils

    sign_in = "run `hf auth login` or set HF_TOKEN on the machine that runs Halfwise"
    try:
        with contextlib.ExitStack() as quiet:
            if not utils.are_progress_bars_disabled():
                utils.disable_progress_bars()
                quiet.callback(utils.enable_progress_bars)
            yield
    except HalfwiseError:
        raise
    except Exception as error:
        # A mirror may answer 404 without saying what is missing.
        is_missing = getattr(getattr(error, "response", None), "status_code", None) == 404
        if isinstance(error, errors.GatedRepoError):
            words = f"{repository} is gated. Accept its terms on its page at Hugging Face, and then {sign_in}."
        elif isinstance(error, errors.RepositoryNotFoundError) or (is_missing and not revision):
            words = f"{repository} does not exist on Hugging Face, or is private. Check the name, or {sign_in}."
        elif is_missing and not file:
            words = f"{repository} has no branch, tag or commit '{revision}'. Check it, or leave it out for main."
        elif is_missing:
            words = f"{repository} has no {file}. Give just {repository} to see its files."
        else:
            cause = str(error).strip().partition("\n")[0]
            words = (
                f"{repository} could not be fetched from Hugging Face ({cause}). Check the name and the connection, "
                "or download the files yourself and give their path."
            )
        raise InputError(words) from error
