"""The exceptions that egsmith raises. Each message is one line that names its cause."""

from types import TracebackType


class EgsmithError(Exception):
    """Anything that the user can put right."""

    def locate(self, place: str) -> None:
        """Put a file, utterance or layer in front of the message."""
        self.args = (f"{place}: {self.args[0]}", *self.args[1:])

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class DataError(EgsmithError, ValueError):
    """Input that is missing, damaged or at odds with other input."""


class OptionError(EgsmithError, ValueError):
    """A flag, config value or argument that is not allowed."""


class UnusableUtteranceError(DataError):
    """An utterance that a corpus-wide job skips and counts, rather than stopping for.

    `reason` is a short fixed phrase to count by, such as "no alignment".
    """

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message, reason)
        self.reason = reason


def raise_fault(error: DataError) -> None:
    """The usual `on_fault`, where a caller may give one that notes the fault and goes on."""
    raise error


class located:
    """A context that puts `place` in front of the message of any EgsmithError leaving it."""

    __slots__ = ("_place",)

    def __init__(self, place: str) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, EgsmithError):
            error.locate(self._place)
