from collections import Counter

import numpy as np
import pytest

from egsmith.errors import DataError, OptionError
from egsmith.examples.nnet3.editing import edited
from egsmith.examples.nnet3.example import Nnet3Example, NnetIo
from egsmith.examples.nnet3.options import EditOptions
from egsmith.examples.nnet3.stacking import merge_examples
from egsmith.io.compression import Compression
from egsmith.io.streams import resampled
from nnet3_support import NUM_PDFS, as_block, as_bytes, decoded, extract, options_of, write_corpus

pytestmark = pytest.mark.kernels


def edit(flags, blocks):
    options = options_of(EditOptions, flags)
    return list(edited(resampled(blocks, options), options, "egs.ark"))


def example(stride=1, output="output"):
    values = np.arange(24, dtype=np.float32).reshape(12, 2)
    return Nnet3Example(
        (
            NnetIo.from_features("input", values, first_time=-1),
            NnetIo.from_features(output, values[:3], time_stride=stride),
        )
    )


@pytest.mark.parametrize("method", [None, *map(Compression, (2, 3, 5))])
@pytest.mark.parametrize(
    "flags",
    [
        "--frame=0",
        "--frame=6",
        "--frame=3 --left-context=1 --right-context=0",
        "--left-context=2",
        "--left-context=50 --right-context=1 --frame-shift=-130",
        "--frame-shift=1 --keep-proportion=2",
    ],
)
def test_trimming_is_kaldis(kaldi, tmp_path, flags, method):
    features, posteriors, ivectors = write_corpus(tmp_path, range(5, 30), method)
    cut = "--num-frames=8,5 --left-context=6 --right-context=4 --compress=false"
    blocks = extract(f"--num-pdfs={NUM_PDFS} {cut} --ivectors={ivectors}", features, posteriors)
    theirs = kaldi(f"nnet3-copy-egs {flags} ark:- ark:-", input=as_bytes(blocks)).stdout
    assert as_bytes(edit(flags, blocks)) == theirs


@pytest.mark.parametrize("more", ["", "--frame=1"])
def test_weights_and_names_are_kaldis(kaldi, tmp_path, more):
    features, posteriors, _ = write_corpus(tmp_path, range(8, 20))
    blocks = extract(f"--num-pdfs={NUM_PDFS} --num-frames=8", features, posteriors)
    blocks.append(as_block([example(), example().compressed()] * 2))
    keys = [key for key, _ in decoded(blocks)]
    weights = [f"{key} {i % 7 * 0.3:g}\n" for i, key in enumerate(keys) if i not in (0, 3)]
    names = [f"{key} {'output-10'[: 3 + i % 7]}\n" for i, key in enumerate(keys) if i != 5]
    (tmp_path / "weights").write_text("".join(weights))
    (tmp_path / "names").write_text("".join(names))
    flags = f"--weights=ark:{tmp_path}/weights --outputs=ark:{tmp_path}/names {more}"
    theirs = kaldi(f"nnet3-copy-egs {flags} ark:- ark:-", input=as_bytes(blocks)).stdout
    assert as_bytes(edit(flags, blocks)) == theirs


@pytest.mark.parametrize("stride", [1, 3])
def test_a_random_frame_is_uniform_and_keeps_its_row(stride):
    flags = "--frame=random --left-context=0 --right-context=0"
    blocks = edit(flags, [as_block([example(stride)] * 600)])
    times = Counter()
    for _, chosen in decoded(blocks):
        (time,) = chosen["output"].indexes[:, 1].tolist()
        assert chosen["input"].matrix.tolist() == [[2 * time + 2, 2 * time + 3]]
        assert chosen["output"].matrix[0, 0] == 2 * time // stride
        times[time] += 1
    assert all(abs(times[stride * row] - 200) < 45 for row in range(3))
    halves = edit(flags, [as_block([example(stride)] * 300)] * 2)
    assert [value for _, value in decoded(halves)] == [value for _, value in decoded(blocks)]


@pytest.mark.parametrize(
    ("flags", "build", "message"),
    [
        ("--frame=0", lambda: merge_examples([example()] * 2), "already merged"),
        ("--left-context=0", lambda: example(output="other"), "one matrix named output"),
        ("--frame=1", lambda: example(stride=3), "output has no row at the times 1 to 1"),
        ("--frame-shift=2147483640", example, "32 bits"),
    ],
)
def test_refusals(flags, build, message):
    with pytest.raises(DataError, match=f"egs.ark: example e0: .*{message}"):
        edit(flags, [as_block([build()])])


def test_a_frame_must_be_a_number():
    with pytest.raises(OptionError, match="'first'"):
        EditOptions(frame="first")
