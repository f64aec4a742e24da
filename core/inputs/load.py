"""Makes `Inputs` from the user's files, arrays or function, or from Halfwise's own."""

import contextlib
import copy
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..data.chain import ENCODER, chain_before
from ..data.class_names import ClassNames
from ..data.decoding import find_decoder
from ..data.fill import fill
from ..data.finder import ArraySource, SampleFinder
from ..data.fit import Sample, by_name, fit
from ..data.inputs import Inputs, Origin
from ..data.labels import LabelledExamples, Labels, read_labels
from ..data.media.feeding import Media, feed
from ..data.media.processor import Processor
from ..data.media.texts import Prompt, read_prompts
from ..data.recording import saved_provenance
from ..data.roles import with_role
from ..data.spec import MAX_SAMPLES, InputSpec, check_sample_count, split_function
from ..data.split import Split, find_split
from ..data.user_code import samples_from
from ..diagnostics import Diagnostic, Option, cause_of
from ..emulate.candidate import Candidate
from ..emulate.reference import ArrayStore
from ..errors import InputError
from ..metrics.answers.label_check import check_labels, gives_one_label, label_output
from ..model.model import Model
from ..runtime.runner import RunFailed, unfit_inputs
from ..system.paths import as_path, stamp
from ..text import format_count
from .built_in.choose import built_in_origins
from .recorded import recorded_origins
from .sizes import accepted_generator
from .synthetic import SampleGenerator

DECODE_STEPS = 2  # After each prompt's prefill.
MOST_GENERATED = 10_000
InputSource = InputSpec | str | os.PathLike[str] | Sample | Sequence[Sample] | None


def load_inputs(model: Model, source: InputSource = None, **options: Any) -> Inputs:
    """Check every sample against `model`. `source` is a path, `FILE.py:FUNCTION`, an `InputSpec`, a dict of arrays
    or a list of dicts; None gives the built-in inputs. `options` are fields of `InputSpec`, like `processor`.

    A decoder that lies beside its encoder also takes the encoder's inputs. Its samples are then recorded from fp32.
    """
    fed, inputs = own_or_heads(model, source, options)
    return inputs if fed is model else recorded_inputs(model, inputs)


def own_or_heads(
    model: Model, source: InputSource, options: dict[str, Any], *, may_run: bool = True
) -> tuple[Model, Inputs]:
    """The inputs, with the model that they are for: this one, or else the head of the chain that it is part of."""
    loader = InputLoader(model, source, options, may_run=may_run)
    chain = chain_before(model) if loader.spec.path is not None else None
    if chain is None:
        return model, loader.inputs()
    head = InputLoader(chain.head, source, options | {"kinds": {}}, may_run=may_run)
    if head.is_media():
        return chain.head, head.inputs()
    try:
        return model, loader.inputs()
    except InputError:
        with contextlib.suppress(InputError):
            return chain.head, head.inputs()
        raise


def recorded_inputs(model: Model, heads: Inputs) -> Inputs:
    """A decoder's samples, from the fp32 generation that follows the inputs of its chain's head."""
    chain = chain_before(model)
    assert chain, "only a decoder of a chain has recorded samples"
    if not (origins := list(recorded_origins(chain, model, heads))):
        cause = "fp32 ends each text at once, so {file} would never run."
        words: dict[str, Any] = {"file": model.path.name, "inputs": Option("inputs")}
        raise InputError(Diagnostic("no_steps", cause, "Give other inputs with {inputs}.", **words))
    spec = heads.spec.changed(generate=0, labels=None, label_column=None)
    return Inputs(model, spec, origins, set(heads.notes), heads.processor, heads.files)


class InputLoader:
    """Without `may_run`, the model is not run: a decoder gets no decode steps, and made-up samples are not tried."""

    def __init__(self, model: Model, source: InputSource, options: dict[str, Any], *, may_run: bool = True) -> None:
        self.model, self.may_run, self.notes = model, may_run, set[str]()
        self.arrays = [source] if isinstance(source, dict) else source if isinstance(source, list | tuple) else None
        if self.arrays is not None:
            source = InputSpec(path="", samples=len(self.arrays))
        elif not isinstance(source, InputSpec):
            source = InputSpec(path=None if source is None else os.fspath(source))  # type: ignore[arg-type]
        self.spec = source.changed(**options)
        self.processor = Processor(model, self.spec.processor)
        self.files: list[Path] = []
        self.prompts: list[Prompt] = []

    def is_media(self) -> bool:
        """Whether the source is text, images or audio."""
        return bool(self.spec.path) and not self.spec.function and isinstance(self._found(set()), Media)

    def _found(self, notes: set[str]) -> list[ArraySource] | Media:
        spec = self.spec
        labels = as_path(spec.labels).absolute() if spec.labels else None
        finder = SampleFinder(self.model, Path(spec.root) if spec.root else None, notes, labels)
        return finder.find(as_path(spec.file or "").absolute())

    def inputs(self) -> Inputs:
        spec = self.spec
        if not 0 <= spec.generate <= MOST_GENERATED:
            raise InputError(f"{spec.generate} is no number of tokens to generate. Give 1 to {MOST_GENERATED:,}.")
        if spec.generate and not find_decoder(self.model) and self.model.path.name != ENCODER:
            cause = "The model is no language model: it does not score the tokens that it takes."
            raise InputError(Diagnostic("no_decoder", cause, "Leave out {option}.", option=Option("generate")))
        if unknown := spec.kinds.keys() - {port.name for port in self.model.outputs}:
            raise InputError(f"The model has no output '{min(unknown)}' to give a kind. Check the name.")
        if len(spec.columns) > 2:
            raise InputError(f"{len(spec.columns)} columns were named. A text is one column, and a pair is two.")
        origins = self._origins()
        has_columns = any(file.suffix.lower() != ".txt" for file in self.files) and bool(self.prompts)
        if not has_columns and (spec.columns or (spec.label_column and not spec.labels)):
            self.notes.add("These inputs have no columns, so those that were named are not used.")
        # The labels of texts are checked first, since making their samples may run the model.
        labels = self._labels([prompt.text for prompt in self.prompts], "text") if self.prompts else None
        inputs = Inputs(self.model, spec, origins, self.notes, self.processor, self.files)
        if not self.prompts:
            names = [origin.name for origin, rows in zip(inputs.origins, inputs.rows) for _ in range(rows)]
            labels = self._labels(names, inputs.origins[0].noun)
        inputs.labels, inputs.notes = labels, tuple(sorted(self.notes))
        inputs.files += (as_path(spec.labels).absolute(),) if spec.labels else ()
        return inputs

    def _labels(self, names: list[str], noun: str) -> Labels | None:
        """The labels that the user named, or else the texts' own label column, if the model is a classifier it fits."""
        spec = self.spec
        labels = [prompt.label for prompt in self.prompts if prompt.label is not None]
        is_beside = len(labels) == len(names) > 0
        file = spec.labels and as_path(spec.labels).absolute()
        is_named_twice = is_beside and not spec.label_column and self.files == [file]
        if file and not is_named_twice:
            examples = LabelledExamples(names, noun in ("image", "clip"), as_path(spec.file or "").absolute())
            labels = read_labels(file, examples, spec.label_column, self.notes)
            check_labels(label_output(self.model, spec.kinds), ClassNames(self.processor), labels)
            return labels
        if not is_beside:
            return None
        is_asked, output = bool(spec.labels or spec.label_column), label_output(self.model, spec.kinds)
        if not is_asked and not gives_one_label(output):
            return None
        labels, classes = [label.strip() for label in labels], ClassNames(self.processor)
        try:
            check_labels(output, classes, labels)
        except InputError as error:
            if is_asked:
                raise
            self.notes.add(f"The column 'label' was not used. {cause_of(error.message)}")
            return None
        self.notes.add(f"The labels are the column '{spec.label_column or 'label'}', beside the texts.")
        return labels

    def _origins(self) -> Iterable[Origin]:
        model, spec = self.model, self.spec
        if self.arrays is not None:
            if not self.arrays:
                raise InputError("The list of samples is empty. Give at least one.")
            copies = enumerate(copy.deepcopy(self.arrays))
            return self._from_entries([ArraySource(f"sample {at}", (), sample.copy) for at, sample in copies])
        if spec.path is None and spec.labels:
            raise InputError("Labels belong to real inputs, and none were given. Give those, or leave the labels out.")
        if spec.is_built_in:
            return built_in_origins(model, spec, self.processor, may_run=self.may_run)
        if spec.path is None:
            if not 1 <= spec.samples <= MAX_SAMPLES or spec.seed < 0:
                raise InputError(f"Synthetic inputs need 1 to {MAX_SAMPLES:,} samples, and a seed of 0 or more.")
            generator = (accepted_generator if self.may_run else SampleGenerator)(model, spec.shapes, spec.ranges)
            loaders = (functools.partial(generator.sample, spec.seed, at) for at in range(spec.samples))
            return [Origin(load, provenance="synthetic") for load in loaders]
        if not spec.path:
            raise InputError("These inputs have no path. Name a file; arrays in memory must be saved as an .npz first.")
        if spec.shapes or spec.ranges:
            raise InputError(
                "Shapes and ranges describe synthetic inputs. Leave them out, or leave out the inputs file."
            )
        path, function = split_function(spec.path)
        file = as_path(path).absolute()
        if function or file.suffix == ".py":
            if spec.root:
                raise InputError("This server runs no code. Freeze the samples with `halfwise inputs`, and use those.")
            self.files = [file]
            return self._from_function(spec.path)
        found = self._found(self.notes)
        if isinstance(found, Media):
            self.files = list(found.files)
            self._read_texts(found)
            return self._from_media(found)
        check_sample_count(len(found))
        self.files = list(dict.fromkeys(file for entry in found for file in entry.files))
        return self._from_entries(found)

    def _read_texts(self, media: Media) -> None:
        """Also refuses too many items at once, before any is made into a sample."""
        if media.noun == "text":
            self.prompts = [prompt for file in media.files for prompt in read_prompts(file, self.spec, self.notes)]
            if not self.prompts:
                raise InputError(f"There is no text in {next(iter(media.files))}. Write one sample a line.")
        decoder = find_decoder(self.model)
        steps = DECODE_STEPS if decoder and decoder.has_cache else 0
        check_sample_count((len(self.prompts) or len(media.files)) * (1 + steps))

    def _filled(self, given: Sample) -> Sample:
        filled = fill(self.model, given, start_token=self.processor.setting("decoder_start_token_id") or 0)
        if added := filled.keys() - given.keys():
            caches = {port.name for port in with_role(self.model, "cache")}
            named = [*sorted(added - caches), *["an empty KV cache"] * bool(added & caches)]
            self.notes.add(f"Filled in: {', '.join(named)}.")
        return filled

    def _from_entries(self, entries: Iterable[ArraySource]) -> Iterator[Origin]:
        """The entry that was read last stays in memory, because it may hold many samples."""
        model = self.model
        # Saved tokens may be padded, so their mask cannot be guessed. A model with a KV cache is the exception: it is
        # fed one sequence at a time, without padding.
        masks = set() if with_role(model, "cache") else {port.name for port in with_role(model, "mask")}

        @functools.lru_cache(maxsize=1)
        def arrays(entry: ArraySource, stamps: object) -> Sample:
            return by_name(model, entry.read())

        def read(entry: ArraySource) -> Sample:
            return arrays(entry, tuple(map(stamp, entry.files)))

        def load(entry: ArraySource, split: Split, number: int) -> Sample:
            label = f"{entry.label}, part {number + 1}" if split.count > 1 else entry.label
            part = split.part(read(entry), number)
            is_short = any(port.name not in part for port in model.inputs)
            fitted = fit(model, self._filled(part) if is_short and masks <= part.keys() else part, label, self.notes)
            return {name: values.copy() for name, values in fitted.items()}

        marked = {entry: saved_provenance(entry.files[0]) if entry.files else "real" for entry in entries}
        if "real" in marked.values() and (made_up := sum(kind != "real" for kind in marked.values())):
            self.notes.add(f"Left out beside real ones: {format_count(made_up, 'sample')} that Halfwise made up.")
            marked = {entry: kind for entry, kind in marked.items() if kind == "real"}
        for entry, provenance in marked.items():
            split = find_split(model, read(entry))
            check_sample_count(split.count)
            if split.count > 1:
                self.notes.add(f"Arrays that hold many samples, {split.how}, were split.")
            for number in range(split.count):
                yield Origin(functools.partial(load, entry, split, number), provenance=provenance)

    def _from_function(self, named: str) -> Iterator[Origin]:
        store, number = ArrayStore(), 0
        for number, sample in enumerate(samples_from(named), 1):
            sample = self._filled(by_name(self.model, sample))
            yield Origin(store.keep_sample(fit(self.model, sample, f"sample {number} of {named}", self.notes)))
        if not number:
            raise InputError(f"{named} gave no sample. It must yield dicts of arrays, keyed by input name.")

    def _from_media(self, media: Media) -> Iterator[Origin]:
        model, store, decoder = self.model, ArrayStore(), find_decoder(self.model)
        items = feed(model, media, self.prompts, self.processor, self.spec.preprocessing, self.notes)
        decodes = decoder and decoder.has_cache and self.may_run
        with Candidate.of_model(model).running() if decodes else contextlib.nullcontext() as run:
            for name, made in items:
                samples = [fit(model, made, f"what the processor made of '{name[:40]}'", self.notes)]
                if run and decoder and (prompt := decoder.prompt(samples[0], 0)):
                    try:
                        steps = itertools.islice(decoder.steps(run, *prompt), 1, 1 + DECODE_STEPS)
                        samples += [step.feeds for step in steps]
                    except RunFailed as error:
                        raise unfit_inputs(error, synthetic=False) from None
                for at, sample in enumerate(samples):
                    yield Origin(store.keep_sample(sample), name, media.noun, is_step=at > 0)
