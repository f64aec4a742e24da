"""What a model folder holds: its fp32 components, the variants to leave out, and the files to copy."""

import fnmatch
import functools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from ..data.chain import Chain, find_chain
from ..data.media.processor import PROCESSOR_FILES
from ..errors import InputError
from ..model.model import Model, graph_of, open_beside, open_model
from ..model.naming import folder_name, homes, looks_converted
from ..plan.warnings.converted import earlier_conversion
from ..system.paths import StrPath, as_path, real
from .counterparts import Group, find_groups

MOST_FILES, MOST_COMPONENTS = 10_000, 32


class Folder:
    """From `open_folder`. A component is an fp32 ONNX file, and its name is its path within the folder."""

    def __init__(
        self,
        path: Path,
        components: dict[str, Model],
        copies: dict[str, Path],
        notes: list[str],
        *,
        chains: bool = True,
    ) -> None:
        """`copies` are the other files of an export, by their names there."""
        self.path, self.copies, self.name = path, copies, folder_name(path)
        self.chain: Chain | None = _first_chain(components.values()) if chains else None
        chained = self.chain.models() if self.chain else ()
        order = [*chained, *sorted(components.values(), key=lambda model: model.path.name != "model.onnx")]
        self.components = dict(sorted(components.items(), key=lambda item: order.index(item[1])))
        self.chained = tuple(name for name, model in self.components.items() if model in chained)
        first = next(iter(self.components))
        is_one_model = len(set(map(_input_names, components.values()))) == 1
        self.head = first if self.chain or is_one_model else None  # The component that takes the user's inputs.
        self._given_notes, self.notes = notes, tuple(notes)
        if alone := [name for name in self.components if not self.takes_inputs(name)]:
            each = "each is" if alone[1:] else "it is"
            self.notes += (f"Halfwise cannot chain {_listed(alone)}, so {each} checked alone, on built-in inputs.",)
        self.files = (*(file for one in components.values() for file in (one.path, *one.data_files)), *copies.values())
        self.size_bytes = sum(file.stat().st_size for file in set(self.files))

    def __repr__(self) -> str:
        return f"Folder({str(self.path)!r})"

    def unchained(self, why: str) -> "Folder":
        """The same components, for when they turn out not to generate together."""
        return Folder(self.path, self.components, self.copies, [*self._given_notes, why], chains=False)

    @property
    def generates(self) -> bool:
        return self.chain is not None

    @property
    def weights_hash(self) -> str:
        """Changes when any component's weights do."""
        return " ".join(model.weights_hash for model in self.components.values())

    def name_of(self, model: Model) -> str:
        return next(name for name, component in self.components.items() if component is model)

    def takes_inputs(self, name: str) -> bool:
        """Whether the user's inputs reach this component: itself, or through those before it."""
        if name in self.chained or self.head is None:
            return name in self.chained
        return _input_names(self.components[name]) == _input_names(self.components[self.head])

    @property
    def decoders(self) -> dict[str, Model]:
        return {name: one for name, one in self.components.items() if self.chain and one in self.chain.decoders}

    @functools.cached_property
    def groups(self) -> list[Group]:
        """The decoders' nodes that are each other's counterparts."""
        return find_groups(self.decoders)

    def counterparts(self, name: str, nodes: Collection[str]) -> dict[str, tuple[str, ...]]:
        """By component, the ids of the other nodes that are the same layers as these."""
        found, wanted = dict[str, tuple[str, ...]](), {(name, node) for node in nodes}
        for group in self.groups:
            places = [(component, node.id) for component, node in group]
            for component, node in places if wanted.intersection(places) else ():
                found[component] = (*found.get(component, ()), *[node] * ((component, node) not in wanted))
        return {component: ids for component, ids in found.items() if ids}


def _input_names(model: Model) -> frozenset[str]:
    return frozenset(port.name for port in model.inputs)


def _listed(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _first_chain(models: Collection[Model]) -> Chain | None:
    """Of the directory that is nearest to the top."""
    places = sorted({model.path.parent for model in models}, key=lambda place: (len(place.parts), place))
    chains = (find_chain({one.path.name: one for one in models if one.path.parent == place}) for place in places)
    return next(filter(None, chains), None)


def files_under(folder: Path) -> Iterator[Path]:
    """Through links, but not into hidden folders such as .git, and without the ._ files that macOS adds."""

    def refuse(error: OSError) -> None:
        raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}. Check its permissions.")

    count = 0
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        inner = (Path(parent, name) for name in sorted(folders) if not name.startswith((".", "__")))
        folders[:] = [one.name for one in inner if real(one) not in map(real, one.parents)]  # Or links would loop.
        if (count := count + len(files) + 1) > MOST_FILES:
            raise InputError(f"{folder} holds over {MOST_FILES:,} files. Name the folder of one model.")
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("._"))


def open_folder(path: StrPath) -> Folder:
    """Open every fp32 ONNX file in a folder and in its subfolders. Raises `InputError` if there is none."""
    home = Path(os.path.abspath(as_path(path)))
    if not home.is_dir():
        raise InputError(f"{home} is not a folder. Name the folder that holds the model's ONNX files and configs.")
    files = {file.relative_to(home).as_posix(): file for file in files_under(home)}
    graphs = [name for name in files if name.lower().endswith(".onnx")]
    variants = [name for name in graphs if looks_converted(name)]
    if len(graphs) - len(variants) > MOST_COMPONENTS:
        raise InputError(f"{home} holds over {MOST_COMPONENTS} ONNX models. Name the folder of one model.")
    models: dict[str, Model] = {}
    for name in (name for name in graphs if name not in variants):
        models[name] = open_beside(next(iter(models.values())), files[name]) if models else open_model(files[name])
    earlier = {name: graph_of(one).derived(earlier_conversion) for name, one in models.items()}
    components = {name: one for name, one in models.items() if not earlier[name].caveat}
    # With no original, a model that has integer weights and computes in fp32 still has its activations to convert.
    components = components or {name: one for name, one in models.items() if not earlier[name].low}
    if not components:
        raise InputError(_no_model(home, graphs))
    # A converted file that is no other form of a component is a part of the model, which the export needs.
    originals = set(map(_input_names, components.values()))
    kept = [name for name, one in models.items() if name not in components and _input_names(one) not in originals]
    variants += [name for name in models if name not in components and name not in kept]
    data = {real(file) for name, one in models.items() if name not in kept for file in one.data_files}
    beside = (name for name in files for variant in variants if name.startswith(variant))  # Such as NAME.onnx_data.
    left_out = {*components, *beside}
    copies = _configs_above(home) | {
        name: file for name, file in files.items() if name not in left_out and real(file) not in data
    }
    for file in (file for file in copies.values() if not (file.is_file() and os.access(file, os.R_OK))):
        raise InputError(f"{file} is no file that can be read, so it cannot be copied. Restore it, or remove it.")
    notes = [f"Left out, as already converted or quantised: {_listed(sorted(variants))}."] * bool(variants)
    notes += [f"Copied unchecked, as already converted or quantised: {_listed(kept)}."] * bool(kept)
    return Folder(home, components, copies, notes)


def _configs_above(home: Path) -> dict[str, Path]:
    """A repository keeps its configs above its folder of ONNX files, and an export does not load without them."""
    above = [] if (home / "config.json").exists() else homes(home / "model.onnx")[1:]
    names = [name for folder in above for name in sorted(os.listdir(folder))]
    return {name: home.parent / name for glob in PROCESSOR_FILES for name in fnmatch.filter(names, glob)}


def _no_model(home: Path, graphs: list[str]) -> str:
    if graphs:
        return f"{home} has only models that are converted or quantised: {_listed(graphs)}. Give the fp32 originals."
    return f"{home} has no .onnx file. Export the model first, as with `optimum-cli export onnx`, and give that folder."
