"""The errors that Halfwise raises on purpose. Each message names the cause and the remedy."""

from .diagnostics import Diagnostic, Option

# The codes of errors that say that a model cannot be run here: on the built-in inputs, on tensors, or at all.
NOT_RUNNABLE = ("cannot_run", "cannot_feed", "cannot_load")


class HalfwiseError(Exception):
    """Base class. The message is plain text, fit to show to a user."""

    @property
    def message(self) -> str:
        """The message as it was given: a `Diagnostic` if its remedy names an option, and else plain text."""
        return self.args[0] if self.args and isinstance(self.args[0], str) else str(self)

    @property
    def code(self) -> str:
        """The code of its `Diagnostic`, for programs to test. Empty for a plain message."""
        return self.message.code if isinstance(self.message, Diagnostic) else ""


class InputError(HalfwiseError):
    """A file, an option or a selector is wrong. Exit status 2."""

    @property
    def lacks_setting(self) -> bool:
        """Whether the inputs are fine, but for a processor or a column that the user has to name."""
        return self.code in ("no_processor", "no_image", "no_column")


class DeviceError(HalfwiseError):
    """The device or the runtime failed. Exit status 3."""

    @classmethod
    def unforeseen(cls, error: Exception) -> "DeviceError":
        """Wraps an unexpected exception, for a front end that must show every error as one message."""
        if isinstance(error, MemoryError):
            remedy = "Give a lower {memory}, free some memory, or use a machine with more."
            return cls(Diagnostic("out_of_memory", "Out of memory.", remedy, memory=Option("memory")))
        cause = " ".join(str(error).split())[:500]
        return cls(f"Halfwise met an unexpected {type(error).__name__}: {cause}. Please report it, with the model.")


class CheckFailed(HalfwiseError):
    """The mixed model failed its check, or could not be run, so it was not written. Exit status 1."""


class Cancelled(HalfwiseError):
    """The caller cancelled the work before it had a result."""
