"""The results of task metrics, and the examples that show them."""

from collections.abc import Iterator, Mapping

from ...data.spec import OutputKind
from ...record import Record
from ...text import at_least, format_error
from ..bounds import KL, MASKS
from ..figures import OutputError

_NEAR_TIE = 0.9  # The least ratio of two probabilities.
MarkedText = tuple[tuple[str, bool], ...]  # A text in pieces, each with whether it differs from the other model's.


class Agreement(Record):
    """One task metric, over all examples."""

    name: str  # What a bound calls it, such as (labels).
    output: str
    error: float  # What a bound applies to: the share that changed, the accuracy lost, KL, or 1 - cosine or IoU.
    words: str  # For people: "the same label on 180 of 180 images".
    same: int | None = None  # `same` of `total`, if the agreement is a count.
    total: int | None = None
    fp32: float | None = None  # This and `mixed`: each model's accuracy.
    mixed: float | None = None

    @property
    def sentence(self) -> str:
        return f"{self.words[0].upper()}{self.words[1:]}."


def agreements_of(outputs: Mapping[str, OutputError]) -> Iterator[Agreement]:
    """The task metrics that every evaluation measures, taken from the outputs' `figures`.

    An output that may or may not be logits reports a KL divergence only if no other output is known to be logits.
    """
    has_logits = any(output.family == "logits" for output in outputs.values())
    for name, output in outputs.items():
        if (kl := output.figures.get("kl")) is not None and (output.family == "logits" or not has_logits):
            yield Agreement(name=KL, output=name, error=kl, words=f"a mean KL divergence of {format_error(kl)} nats")
        if (loss := output.figures.get("overlap")) is not None:
            words = f"masks that overlap fp32's by an IoU of {at_least(1 - loss, 3)}"
            yield Agreement(name=MASKS, output=name, error=loss, words=words)


class Generation(Record):
    """What each model writes after one prompt, decoding greedily."""

    prompt: str
    fp32: str
    mixed: str
    first_difference: int | None  # The index of the first token that differs.
    example: int = 0
    shared: str = ""  # The text before that token.
    tokens: tuple[str, str] | None = None  # The first differing token of fp32 and of mixed. "" means NaN logits.
    # fp32's probabilities for those two tokens. If they are close, any rounding could have flipped the choice.
    probabilities: tuple[float, float] | None = None

    @property
    def is_near_tie(self) -> bool:
        """Whether the texts part where fp32 rates both tokens about alike, so that any rounding could flip them."""
        return bool(self.probabilities and self.probabilities[1] >= _NEAR_TIE * self.probabilities[0])

    @property
    def parting(self) -> str:
        """A sentence on where the texts diverge, and how close the choice was."""
        if self.first_difference is None or not self.tokens or not self.probabilities:
            return "The texts are the same."
        (ref, got), (best, other) = self.tokens, self.probabilities
        lead = f"They part at token {self.first_difference + 1}"
        if not got:
            return f"{lead}, where the mixed model gives NaN."
        odds = f"{best:.1%} and {other:.1%}" if other >= 5e-4 else f"{best:.1%} and under 0.05%"
        how = "a near tie" if self.is_near_tie else "no near tie"
        return f"{lead}: fp32 chose {ref!r} and mixed {got!r}. fp32 rates them {odds}, which is {how}."


class Side(Record):
    """What one model gave for one example, or what it was fed. The fields that suit its kind are set."""

    text: MarkedText = ()
    labels: tuple[tuple[str, float | None], ...] = ()  # The top ones, each with its probability.
    png: str = ""  # This and `wav` are in base64.
    wav: str = ""
    caption: str = ""


class OutputView(Record):
    """One output of one example."""

    output: str
    kind: OutputKind
    fp32: Side
    mixed: Side
    difference: Side | None = None
    note: str = ""
    lacks_names: bool = False  # Its classes or tokens are shown as numbers, for want of an id2label or a tokenizer.


class Score(Record):
    """One example's error."""

    number: int  # Its place among all examples, from 0.
    name: str
    error: float  # Of its worst output.
    changed: bool  # Whether its text, a label, a detection, its length or its nearest neighbour changed.
    note: str = ""


class Example(Record):
    """fp32 beside mixed, for one example."""

    number: int
    given: Side
    views: tuple[OutputView, ...]


class Answers(Record):
    """A run's task metrics, and its worst examples."""

    count: int  # The number of examples. Each row of a batch is one, and so is a prompt with its decode steps.
    noun: str  # image, text, clip or example.
    kinds: dict[str, OutputKind]  # How each output was read. A KV cache is left out.
    agreements: tuple[Agreement, ...] = ()  # The most informative first.
    scores: tuple[Score, ...] = ()  # Up to 1,000, the worst first.
    examples: tuple[Example, ...] = ()  # A few of the worst, in that order. `show_example` gives any other.

    @property
    def distinct(self) -> tuple[Agreement, ...]:
        """The agreements, without those that repeat an earlier one's words for another output."""
        firsts = {item.words: item for item in reversed(self.agreements)}
        return tuple(item for item in self.agreements if firsts[item.words] is item)
