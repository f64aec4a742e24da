"""Examples as HTML, the same for the report and for the workbench."""

from typing import Any

from ..evaluate.examples import Preview
from ..evaluate.results import Comparison
from ..metrics.answers.records import Example, Generation, OutputView, Side
from .templates import template


def _texts(generation: Generation) -> OutputView:
    """Both generated texts, with everything from the first difference on marked as different."""
    characters = list(zip(generation.shared, generation.fp32, generation.mixed))
    shared = next((at for at, three in enumerate(characters) if len(set(three)) > 1), len(characters))
    ref, got = (
        Side(text=((text[:shared], False), (text[shared:], True))) for text in (generation.fp32, generation.mixed)
    )
    return OutputView(output="generated text", kind="tokens", fp32=ref, mixed=got, note=generation.parting)


def context_of(example: Example, comparison: Comparison) -> dict[str, Any]:
    """The template's data for `example`, with its name, generated text and neighbours from `comparison`."""
    scores = comparison.answers.scores if comparison.answers else ()
    score = next((score for score in scores if score.number == example.number), None)
    generated = [_texts(item) for item in comparison.generation if item.example == example.number]
    is_named_by_text = bool(score and "".join(text for text, _ in example.given.text).startswith(score.name))
    title = score.name if score and not is_named_by_text else f"Example {example.number + 1}"
    return {"title": title, "given": example.given, "views": [*generated, *example.views], "score": score}


def _fragment(macro: str, shown: Any) -> str:
    return str(template("examples.html").module.fragment(macro, shown))  # type: ignore[attr-defined]


def render_example(example: Example, comparison: Comparison) -> str:
    """An HTML fragment with its own styles: fp32 beside mixed. `example` is one of that comparison's inputs."""
    return _fragment("example", context_of(example, comparison))


def render_preview(preview: Preview) -> str:
    """An HTML fragment with its own styles: the first few examples, as the model gets them."""
    return _fragment("preview", preview)
