"""A job's files are the same whichever way each of its utterances is split."""

import contextlib
from unittest import mock

from egsmith.examples.discriminative import usual
from egsmith.examples.discriminative.options import SplitOptions
from egsmith.examples.discriminative.splitting import Splitter
from egsmith.products.discriminative import split
from experiments import catalog_of, load_config, write_config


def test_usual_utterances_among_others(tmp_path, monkeypatch):
    file = write_config(tmp_path, discriminative={})
    catalog, _ = catalog_of(file)
    config, output = load_config([file]), tmp_path / "out"
    options = config.discriminative

    def run(most_frames):
        monkeypatch.setattr(usual, "_MOST_FRAMES", most_frames)
        spy = mock.patch.object(Splitter, "split", autospec=True, side_effect=Splitter.split)
        with contextlib.chdir(output), spy as in_full:
            split.run(config.inputs, options.narrowed(SplitOptions), options, 1, 1)
        files = {path.name: path.read_bytes() for path in output.glob("work/degs/*.1.*")}
        return files, in_full.call_count

    expected, count = run(0)
    assert count == len(catalog)
    assert {"pieces.1.data", "split_hash.1.npz"} <= expected.keys()
    found, count = run(sorted(catalog.frames.tolist())[len(catalog) * 3 // 4])
    assert count < 0.9 * len(catalog)
    assert found == expected
