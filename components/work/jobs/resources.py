"""Where the server's jobs run. That is one setting for all models, since it describes the machines at hand."""

import core

from ..files.access import access, launch_options
from ..saved.records import SavedResources
from ..saved.store import data_folder

FILE = "resources.json"


def _named() -> SavedResources | None:
    """What the server's command line gives, if anything."""
    given = launch_options()
    if given.jobs > 1 or given.cluster or given.memory:
        return SavedResources(jobs=given.jobs, cluster=given.cluster or "", memory=given.memory or "")
    return None


def are_fixed() -> bool:
    """Visitors of a shared server cannot name a cluster, since its scheduler gets the models and can run code here."""
    return bool(_named()) or access().is_shared


def current() -> SavedResources:
    if are_fixed():
        return _named() or SavedResources()
    try:
        return SavedResources.model_validate_json((data_folder() / FILE).read_bytes())
    except (OSError, ValueError):
        return SavedResources()


def choose(jobs: int, cluster: str, memory: str) -> None:
    chosen = SavedResources(jobs=jobs, cluster=cluster.strip(), memory=memory.strip())
    core.Resources(**chosen.options)
    core.write_bytes(data_folder() / FILE, chosen.model_dump_json().encode())
