"""Widgets whose callbacks run as actions, and whose values live outside Streamlit: an undo, a job or another tab may
change them.

A widget that shows another value is replaced by a new one. Setting its state instead is not safe: the browser misses
that when a run is interrupted, and then reports the old value as the user's change.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from . import state

T = TypeVar("T")


def row(**options: Any) -> DeltaGenerator:
    return st.container(horizontal=True, vertical_alignment="center", wrap=False, **options)


def button(label: str, key: str, act: Callable[..., object], *args: Any, primary: bool = False, **options: Any) -> None:
    """A click runs `act(*args)` as an action. A `state.slow_action` goes on a plain `st.button` instead."""
    options.setdefault("type", "primary" if primary else "secondary")
    st.button(label, key, on_click=state.action(act), args=args, **options)


def submit(label: str, key: str, act: Callable[..., object], *args: Any, primary: bool = False, **options: Any) -> None:
    """The same, for a form."""
    options["type"] = "primary" if primary else "secondary"
    st.form_submit_button(label, key=key, on_click=state.action(act), args=args, **options)


def generation(name: str) -> str:
    """The ending of a widget's key, which changes each time that the widget is replaced."""
    replacements = state.session().generations[name]
    return f"--{replacements}" if replacements else ""


def key_for(name: str, shows_it: Callable[[Any], bool]) -> str:
    """The key of the widget called `name`: a new one, unless `shows_it` accepts the present widget's value."""
    if (key := name + generation(name)) in st.session_state and not shows_it(st.session_state[key]):
        renew(name)
    return name + generation(name)


def renew(name: str) -> None:
    """Replace the widget called `name` by a new, empty one."""
    state.session().generations[name] += 1


def _binding(name: str, value: T, change: Callable[[T], object]) -> dict[str, Any]:
    """Streamlit also reports a change when an interrupted run has made it forget the old value. That is left out."""
    key, last = key_for(name, lambda shown: shown == value), value

    def on_change() -> None:
        nonlocal last
        if (now := st.session_state[key]) != last:
            last = now
            state.action(change)(now)

    return {"key": key, "on_change": on_change}


def text_input(label: str, name: str, value: str, change: Callable[[str], object], **options: Any) -> str:
    """Returns its key."""
    binding = _binding(name, value, change)
    st.text_input(label, value, **binding, **options)
    return binding["key"]


def number_input(label: str, name: str, value: int, change: Callable[[int], object], **options: Any) -> None:
    st.number_input(label, value=value, **_binding(name, value, change), **options)


def toggle(label: str, name: str, value: bool, change: Callable[[bool], object], **options: Any) -> None:
    st.toggle(label, value, **_binding(name, value, change), **options)


def segments(
    label: str, name: str, choices: Collection[str], value: str, change: Callable[[str], object], **options: Any
) -> None:
    """`choices` may map each value to its label."""
    options["format_func"] = choices.get if isinstance(choices, Mapping) else None
    st.segmented_control(label, list(choices), default=value, required=True, **_binding(name, value, change), **options)


def selectbox(
    label: str, name: str, labels: Mapping[T, str], value: T, change: Callable[[T], object], **options: Any
) -> None:
    """The labels are the options, so that a label that changes is shown changed."""
    values = {shown: choice for choice, shown in labels.items()}
    binding = _binding(name, labels[value], lambda shown: change(values[shown]))
    st.selectbox(label, values, list(labels).index(value), **binding, **options)


def tabs(name: str, labels: Sequence[str], value: str, change: Callable[[str], object]) -> DeltaGenerator:
    """Returns the open tab."""
    return st.tabs(labels, default=value, **_binding(name, value, change))[labels.index(value)]
