"""A file from which a training continues, if it is whole and is that training's own."""

import hashlib
import io
import logging
from pathlib import Path
from typing import Any

import torch

from egsmith.io.sinks import Sink

_log = logging.getLogger(__name__)
_DIGEST_BYTES = hashlib.sha256().digest_size


class Checkpoint:
    """`identity` names all that the training depends on.

    The file starts with a digest of that and of its content, since `torch.load` checks no sums.
    """

    def __init__(self, path: Path, identity: str) -> None:
        self._path, self._identity = path, identity.encode()

    def save(self, state: dict[str, Any]) -> None:
        """`state` holds tensors and plain data."""
        content = io.BytesIO()
        torch.save(state, content)
        with Sink(self._path) as sink:
            sink.write(self._digest(content.getbuffer()))
            sink.write(content.getbuffer())

    def load(self) -> dict[str, Any] | None:
        """The saved state, on the CPU, or None if there is none to trust."""
        try:
            stored = memoryview(self._path.read_bytes())
        except FileNotFoundError:
            return None
        content = stored[_DIGEST_BYTES:]
        if stored[:_DIGEST_BYTES] != self._digest(content):
            _log.info("%s is damaged or from another training, so this one starts anew", self._path)
            return None
        state: dict[str, Any] = torch.load(io.BytesIO(content), "cpu", weights_only=True)
        return state

    def _digest(self, content: memoryview) -> bytes:
        digest = hashlib.sha256(self._identity)
        digest.update(content)
        return digest.digest()
