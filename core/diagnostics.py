"""Messages as data, so that each front end can word a remedy in terms of its own controls."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Option(NamedTuple):
    """A setting that a message points to: an option on the command line, a control in the workbench."""

    name: str
    value: str | int | None = None


def as_flag(option: Option) -> str:
    return f"--{option.name}" if option.value is None else f"--{option.name} {option.value}"


class Diagnostic(str):
    """A warning, a reason or an error. As a string, it is worded for the command line.

    `code` is for programs. `cause` and `remedy` are templates over `arguments`, which are text, numbers, options
    or other diagnostics. Arguments are inserted once and never searched, so a node's name stays as it is.
    """

    code: str
    cause: str
    remedy: str
    arguments: dict[str, Any]

    def __new__(cls, code: str, cause: str, remedy: str = "", **arguments: Any) -> "Diagnostic":
        made = super().__new__(cls, _fill(cause, remedy, arguments, as_flag))
        made.code, made.cause, made.remedy, made.arguments = code, cause, remedy, arguments
        return made

    def __getnewargs_ex__(self) -> tuple[tuple[str, ...], dict[str, Any]]:
        return (self.code, self.cause, self.remedy), self.arguments

    def worded(self, say: Callable[[Option], str]) -> str:
        """The message with `say(option)` in place of each option."""
        return _fill(self.cause, self.remedy, self.arguments, say)


def without_flags(message: str) -> str:
    """For a message that is stored as plain text, such as a note: its options in words that suit any front end."""

    def say(option: Option) -> str:
        if option.value is not None:
            return f"the {option.name} {option.value}"
        return "memory limit" if option.name == "memory" else f"the {option.name} setting"

    return message.worded(say) if isinstance(message, Diagnostic) else message


def cause_of(message: str) -> str:
    """A message without its remedy, for a caller that has another. In plain text, the remedy is the last sentence."""
    if isinstance(message, Diagnostic):
        return _fill(message.cause, "", message.arguments, as_flag)
    return f"{message.rstrip('.').rpartition('. ')[0] or message.rstrip('.')}."


def _fill(cause: str, remedy: str, arguments: dict[str, Any], say: Callable[[Option], str]) -> str:
    def text(value: Any) -> Any:
        return (
            say(value) if isinstance(value, Option) else value.worded(say) if isinstance(value, Diagnostic) else value
        )

    return f"{cause} {remedy}".strip().format(**{name: text(value) for name, value in arguments.items()})
