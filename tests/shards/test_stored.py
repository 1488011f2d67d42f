"""A document is read as it was written, or it is refused."""

import contextlib
import json

import pytest

from egsmith.errors import DataError
from egsmith.shards.stored import load_document, save_document

VALUE = {"name": "caf\u00e9", "sizes": [1, 20], "share": 0.25}


def test_no_changed_bit_gives_another_value(tmp_path):
    save_document(path := tmp_path / "plan.json", VALUE)
    assert load_document(path, dict) == VALUE
    sound = path.read_bytes()
    for bit in range(8 * len(sound)):
        changed = bytearray(sound)
        changed[bit // 8] ^= 1 << bit % 8
        path.write_bytes(changed)
        with contextlib.suppress(DataError):
            assert load_document(path, dict) == VALUE


@pytest.mark.parametrize("change", [{"document-checksum": None}, {"format-version": 1}])
def test_the_checksum_cannot_be_dropped_or_dodged(tmp_path, change):
    save_document(path := tmp_path / "plan.json", VALUE)
    document = json.loads(path.read_text()) | change
    path.write_text(json.dumps({k: v for k, v in document.items() if v is not None}, indent=1))
    with pytest.raises(DataError, match=r"plan\.json: is damaged; delete it and run again"):
        load_document(path, dict)


def test_the_manifest_may_be_edited(tmp_path):
    save_document(path := tmp_path / "manifest.json", VALUE)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"share": 0.5}))
    assert load_document(path, dict) == VALUE | {"share": 0.5}
