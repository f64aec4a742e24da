"""The errors that Halfwise raises on purpose. Each message names the cause and the remedy."""


class HalfwiseError(Exception):
    """Base class. The message is plain text, fit to show to a user."""


class InputError(HalfwiseError):
    """A file, an option or a selector is wrong. Exit status 2."""


class DeviceError(HalfwiseError):
    """The device or the runtime failed. Exit status 3."""


class Cancelled(HalfwiseError):
    """The caller cancelled the work before it had a result."""
