"""The base of the readers and writers that are used as contexts."""

import abc
from typing import Self


class Closable(abc.ABC):
    """As a context it ends with `close`, or after an error with `discard`."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def discard(self) -> None:
        """Let go of files without finishing, where that differs from `close`."""
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()
