"""Checks the user's labels against the classes that a model declares, so that a wrong one is refused before any run."""

from collections.abc import Mapping

import numpy as np

from ...data.class_names import ClassNames
from ...data.labels import Labels
from ...data.spec import CLASS_KINDS, OutputKind
from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model.model import Model, Port
from ...text import format_count
from .kinds import possible_kinds


def no_classes() -> InputError:
    cause, remedy = "No output of the model gives a class, so it has no accuracy.", "Leave out {labels}."
    return InputError(Diagnostic("no_classes", cause, remedy, labels=Option("labels")))


def label_output(model: Model, chosen: Mapping[str, OutputKind]) -> Port | None:
    """The first output that may give classes, which is the one that labels are for."""
    kinds = possible_kinds(model, chosen)
    return next((port for port in model.outputs if kinds[port.name] & CLASS_KINDS), None)


def gives_one_label(port: Port | None) -> bool:
    """Whether a `label_output` surely gives one class for each example."""
    if port is None or port.shape is None:
        return False
    if "float" not in port.dtype:
        return len(port.shape) == 1
    return len(port.shape) == 2 and isinstance(port.shape[1], int)


def check_labels(port: Port | None, names: ClassNames, labels: Labels) -> None:
    """`port` is the model's `label_output`."""
    if port is None:
        raise no_classes()
    if "string" in port.dtype or not gives_one_label(port):
        return
    classes = max(int(port.shape[1] or 0), 2) if port.shape and len(port.shape) == 2 else None
    is_single = any(np.size(label) == 1 for label in labels)
    for number, label in enumerate(map(np.asarray, labels), 1):
        if label.size == 1:
            names.number(label.reshape(-1).tolist()[0], classes)
        elif is_single and label.size != classes:  # Else it is one-hot.
            given = format_count(label.size, "label")
            raise InputError(f"Example {number} has {given}, and '{port.name}' makes one prediction for it. Give one.")
