"""Copying, shuffling, subsetting, merging and inspecting nnet3 discriminative examples."""

import os
import re

import numpy as np
import pytest

from discriminative_records import (
    demo_transitions,
    kaldis_examples,
    read_examples,
    small_example,
    write_examples,
)
from egsmith.examples.discriminative.codec import DISCRIMINATIVE_EXAMPLE
from egsmith.examples.discriminative.example import DiscriminativeExample
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE as CODEC
from egsmith.inspection.files import inspect_file
from egsmith.io.blocks import read_blocks
from egsmith.io.table_writer import TableWriter
from egsmith.lattice.options import PosteriorOptions
from egsmith.products import formats
from egsmith.report.canvas import Label
from random_lattices import MODEL, brute_force
from report_support import summary_of
from support import egsmith, refusal, run

COPY, SHUFFLE, SUBSET, MERGE = (
    f"nnet3-discriminative-{verb}-egs" for verb in ("copy", "shuffle", "subset", "merge")
)


@pytest.fixture(scope="module")
def degs(kaldi, tmp_path_factory):
    """Of two widths, with iVectors and a subsampling factor of 3."""
    return kaldis_examples(kaldi, tmp_path_factory.mktemp("degs") / "degs.ark", factor=3)


def records(path):
    return [item for block in read_blocks(f"ark:{path}", CODEC) for item in block.items()]


@pytest.mark.parametrize("size", [None, 5])
def test_the_codec_writes_kaldis_bytes(kaldi, degs, tmp_path, size):
    source = tmp_path / "source"
    kaldi(f"{f'{MERGE} --minibatch-size={size}' if size else COPY} ark:{degs} ark:{source}")
    written = write_examples(tmp_path / "written", read_examples(source).values())
    assert [data for _, data in records(written)] == [data for _, data in records(source)]
    text = egsmith(COPY, f"ark:{source}", "ark,t:-").stdout
    assert text == kaldi(f"{COPY} ark:{source} ark,t:-").stdout
    # OpenFst gathers property bits as it parses text. We claim none.
    ours, theirs = (
        egsmith(COPY, "ark:-", "ark:-", input=text),
        kaldi(f"{COPY} ark:- ark:-", input=text),
    )
    bits = re.compile(rb"(?<=lattice4.{8}).{8}", re.DOTALL)
    assert bits.sub(b"", ours.stdout) == bits.sub(b"", theirs.stdout)


@pytest.mark.parametrize("shift", [0, 1, 2, -2, 200])
def test_a_copy_has_kaldis_bytes(kaldi, degs, tmp_path, shift):
    flag = f"--frame-shift={shift}"
    kaldi(f"{COPY} {flag} ark:{degs} ark,scp:a,a.scp ark:b", cwd=tmp_path)
    egsmith(COPY, flag, f"ark:{degs}", "ark:1", "ark:2", cwd=tmp_path)
    egsmith(COPY, "scp:a.scp", "ark:3", cwd=tmp_path)
    for ours, theirs in ("1a", "2b", "3a"):
        assert (tmp_path / ours).read_bytes() == (tmp_path / theirs).read_bytes()


@pytest.mark.parametrize(
    "flags", ["--minibatch-size=4", "--minibatch-size=1", "--minibatch-size=3 --compress=true"]
)
def test_minibatches_have_kaldis_bytes(kaldi, degs, flags):
    ours = egsmith(MERGE, *flags.split(), f"ark:{degs}", "ark:-").stdout
    assert ours == kaldi(f"{MERGE} {flags} ark:{degs} ark:-").stdout


def test_the_last_minibatches_are_kaldis_in_some_order(kaldi, degs, tmp_path):
    kaldi(f"{MERGE} --minibatch-size=1:64 ark:{degs} ark:theirs", cwd=tmp_path)
    egsmith(MERGE, "--minibatch-size=1:64", f"ark:{degs}", "ark:ours", cwd=tmp_path)
    ours, theirs = (sorted(v for _, v in records(tmp_path / name)) for name in ("ours", "theirs"))
    assert len(ours) == 2
    assert ours == theirs
    assert "too few examples for minibatch-size 64" in refusal(MERGE, f"ark:{degs}", "ark:-")


@pytest.mark.parametrize(
    ("command", "flag", "count"),
    [(SHUFFLE, "--buffer-size=0", 20), (SHUFFLE, "--buffer-size=5", 20), (SUBSET, "--n=7", 7)],
)
def test_a_random_order_keeps_the_records_and_follows_its_seed(tmp_path, command, flag, count):
    source = write_examples(tmp_path / "source", map(small_example, range(20)))
    orders = []
    for seed in (1, 1, 2):
        egsmith(command, flag, f"--srand={seed}", f"ark:{source}", f"ark:{tmp_path / 'out'}")
        orders.append(records(tmp_path / "out"))
        assert len(set(orders[-1]) & set(records(source))) == len(orders[-1]) == count
    assert orders[0] == orders[1] != orders[2]


def test_kaldi_reads_the_trainers_pipeline_from_links(kaldi, degs, tmp_path):
    egsmith("link", tmp_path)
    pipeline = (
        f"{COPY} --frame-shift=1 ark:{degs} ark:- | {SHUFFLE} --buffer-size=1000 --srand=0 ark:- "
        f"ark:- | {MERGE} --minibatch-size=1:8 ark:- ark:-"
    )
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    ours = run(["bash", "-o", "pipefail", "-c", pipeline], env=environment)
    assert f"merged {len(records(degs))} examples" in ours.stderr
    assert kaldi(f"{COPY} ark:- ark:-", input=ours.stdout).stdout == ours.stdout


@pytest.mark.parametrize(
    ("nnet2_command", "nnet3_command"),
    [
        ("nnet-copy-egs-discriminative", COPY),
        ("nnet-shuffle-egs-discriminative", SHUFFLE),
        ("nnet-combine-egs-discriminative", MERGE),
    ],
)
def test_the_other_kind_of_example_gets_the_right_command(tmp_path, nnet2_command, nnet3_command):
    example = small_example(0)
    write_examples(tmp_path / "nnet3", [example])
    supervision = example["output"].supervision
    with TableWriter(tmp_path / "nnet2", DISCRIMINATIVE_EXAMPLE) as writer:
        whole = DiscriminativeExample(
            supervision.alignment, supervision.lattice, np.ones((4, 2)), 0
        )
        writer.write("key", whole)
    line = refusal(nnet2_command, "ark:nnet3", "ark:out", cwd=tmp_path)
    assert line.endswith(f"found an nnet3 discriminative example; use {nnet3_command}")
    line = refusal(nnet3_command, "ark:nnet2", "ark:out", cwd=tmp_path)
    assert line.endswith(f"that is nnet2's kind, so use {nnet2_command}")


@pytest.mark.parametrize("command", [COPY, SHUFFLE, SUBSET, MERGE])
def test_a_truncated_archive_is_refused(tmp_path, command):
    source = write_examples(tmp_path / "source", map(small_example, range(5)))
    source.write_bytes(source.read_bytes()[:-90])
    line = refusal(command, "ark:source", "ark:out", cwd=tmp_path)
    assert "source: example eg4: output: truncated" in line
    assert not (tmp_path / "out").exists()


def test_a_tables_summary_has_the_settings_that_made_it(kaldi, degs, tmp_path):
    kaldi(f"{MERGE} --minibatch-size=1:64 ark:{degs} ark:merged", cwd=tmp_path)
    single, merged = summary_of(degs), summary_of(tmp_path / "merged")
    for found in (single, merged):
        assert found["kind"] == "nnet3 discriminative examples"
        names = ("left_context", "right_context", "frame_subsampling_factor", "dimension")
        assert [found[name]["mean"] for name in names] == [4, 3, 3, 13]
        assert (found["length"]["min"], found["length"]["max"]) == (40, 60)
    assert (single["count"], merged["count"]) == (len(records(degs)), 2)
    assert single["frames"] == merged["frames"]
    assert single["lattice_depth"]["mean"] == pytest.approx(merged["lattice_depth"]["mean"])


def test_one_example_is_shown_with_its_derivative(tmp_path):
    example = small_example(3)
    archive = write_examples(tmp_path / "degs", [small_example(0), example, small_example(1)])
    output = summary_of(archive, "--key", "eg1", "--model", MODEL)["parts"][-1]
    supervision = example["output"].supervision
    derivative, _ = brute_force(
        supervision.lattice, supervision.alignment, demo_transitions(), PosteriorOptions()
    )
    assert derivative.any()
    np.testing.assert_allclose(output["derivative"], abs(derivative).sum(axis=1), atol=1e-6)
    assert output["deriv_weights"] == example["output"].deriv_weights.tolist()
    assert b"output: 4 rows, t = 0 to 9" in egsmith("inspect", archive, "--key", "eg1").stdout
    shapes = inspect_file(str(archive), formats(), first=True).drawing.shapes
    titles = [shape.text for shape in shapes if isinstance(shape, Label) and shape.bold]
    assert titles == ["eg0", "input", "ivector", "Alignment", "Lattice depth", "Derivative"]
