"""Long lists of widgets, a page at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

T = TypeVar("T")
A_PAGE = 8


def paged(items: Sequence[T], key: str, size: int = A_PAGE) -> Iterator[tuple[int, T, DeltaGenerator]]:
    """The items of the chosen page, each with its position and the container to draw it in."""
    rows, pages = st.container(gap="xsmall"), math.ceil(len(items) / size)
    start = size * (st.pagination(pages, key=f"{key}_{pages}") - 1) if pages > 1 else 0
    for at, item in enumerate(items[start : start + size], start):
        yield at, item, rows
