"""The figures of `egsmith inspect`, on files that Kaldi wrote, against Kaldi's own."""

import gzip
import re

import numpy as np
import pytest

from report_support import complaint, inspect, rows_of, spread, summary_of
from support import DEMO

MODEL = DEMO / "exp/nnet2/final.mdl"
CONTEXT = "--left-context=3 --right-context=2"
# Each command lacks only its output.
WRITERS = {
    "feats": "copy-feats scp:some.scp",
    "compressed": "copy-feats --compress ark:feats.ark",
    "vectors": "matrix-sum-rows ark:feats.ark",
    "ali": "copy-int-vector ark:some.ali",
    "post": f"ali-to-post 'ark:ali-to-pdf {MODEL} ark:ali.ark ark:- |'",
    "sparse": "post-to-smat --dim=160 ark:post.ark",
    "lat": f"lattice-copy --include=some.scp 'ark:gunzip -c {DEMO}/exp/denlats/lat.1.gz |'",
    "raw": "lattice-copy --write-compact=false ark:lat.ark",
    "soft": "lattice-to-post --acoustic-scale=0.1 ark:lat.ark",
    "egs": f"nnet-get-egs {CONTEXT} ark:feats.ark ark:post.ark",
    "egs3": f"nnet3-get-egs --num-pdfs=160 --num-frames=8,5 {CONTEXT} ark:feats.ark ark:post.ark",
    "merged": "nnet3-merge-egs --minibatch-size=1:16 ark:egs3.ark",
    "degs": f"nnet-get-egs-discriminative --split=false --excise=false --determinize=false "
    f"--collapse-transition-ids=false {MODEL} ark:feats.ark ark:ali.ark ark:lat.ark",
    "words": "lattice-rmali ark:lat.ark",
    "fsts": "lattice-to-fst ark:lat.ark",
    "lengths": "feat-to-len ark:feats.ark",
}
KINDS = {
    "feats": "matrices",
    "compressed": "matrices",
    "vectors": "vectors",
    "ali": "alignments",
    "post": "posteriors",
    "sparse": "sparse matrices",
    "lat": "compact lattices",
    "raw": "lattices",
    "soft": "posteriors",
    "egs": "nnet2 examples",
    "egs3": "nnet3 examples",
    "merged": "nnet3 examples",
    "degs": "discriminative examples",
}
NNET3_CONFIG = """input-node name=input dim=13
component name=a type=AffineComponent input-dim=26 output-dim=160
component-node name=a component=a input=Append(Offset(input,-2),Offset(input,1))
output-node name=output input=a
"""


@pytest.fixture(scope="module")
def written(kaldi, tmp_path_factory):
    """Four utterances as each kind of table: NAME.ark with NAME.scp, and NAME.txt."""
    folder = tmp_path_factory.mktemp("written")
    entries = (DEMO / "data/train/feats.scp").read_text().splitlines(keepends=True)[:4]
    (folder / "some.scp").write_text("".join(entries))
    (folder / "mfcc").symlink_to(DEMO / "mfcc")
    alignments = f"'ark:gunzip -c {DEMO}/exp/nnet2_ali/ali.1.gz |'"
    commands = [f"copy-int-vector {alignments} ark,t:- | sed -n 1,4p >some.ali"]
    for name, command in WRITERS.items():
        commands += [f"{command} ark,scp:{name}.ark,{name}.scp", f"{command} ark,t:{name}.txt"]
    kaldi(" && ".join(commands), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def lengths(written):
    return [int(line.split()[1]) for line in (written / "lengths.txt").read_text().splitlines()]


def without(summary, *names):
    return {name: value for name, value in summary.items() if name not in names}


@pytest.mark.parametrize("name", KINDS)
def test_every_form_of_a_table_has_one_summary(written, tmp_path, name):
    archive, packed = written / f"{name}.ark", tmp_path / "no-telling-name"
    packed.write_bytes(gzip.compress(archive.read_bytes(), 1))
    keys = [line.split()[0] for line in (written / f"{name}.scp").read_text().splitlines()]
    expected = without(summary_of(archive), "file")
    assert (expected["kind"], expected["table"], expected["binary"]) == (KINDS[name], "archive", 1)
    assert (expected["count"], expected["first_key"]) == (len(keys), keys[0])
    for form in (packed, f"ark:cat {archive} |"):
        assert without(summary_of(form), "file") == expected
    script = summary_of(written / f"{name}.scp")
    assert script["paths_start_in"] == str(written)
    assert without(script, "file", "paths_start_in") == expected | {"table": "script file"}
    text = summary_of(written / f"{name}.txt")
    inexact = ("file", "storage", "total_weight")
    assert without(text, *inexact) == without(expected, *inexact) | {"binary": False}
    assert re.search(rf"^kind +{KINDS[name]}$", inspect(archive), re.MULTILINE)


@pytest.mark.parametrize("name", KINDS)
def test_a_key_gives_the_same_value_from_archive_and_script(written, name):
    key, location = (written / f"{name}.scp").read_text().splitlines()[-1].split()
    shown = summary_of(written / f"{name}.ark", "--key", key)
    assert shown["key"] == key
    for other in (
        summary_of(written / f"{name}.scp", "--key", key),
        summary_of(written / location),
    ):
        places = ("file", "table", "key", "paths_start_in")
        assert without(other, *places) == without(shown, *places)


@pytest.mark.parametrize("name", ["feats", "ali", "post", "sparse", "lat", "raw", "soft", "degs"])
def test_lengths_are_those_of_feat_to_len(written, lengths, name):
    found = summary_of(written / f"{name}.ark")
    assert (found["frames"], found["length"]) == (sum(lengths), spread(lengths))


@pytest.mark.parametrize("name", ["egs", "egs3", "merged"])
def test_examples_have_the_context_that_they_were_made_with(written, name):
    found = summary_of(written / f"{name}.ark")
    shape = [found[figure] for figure in ("dimension", "left_context", "right_context")]
    assert shape == [spread([13]), spread([3]), spread([2])]


def test_labels_and_weights(written, lengths):
    pdfs = np.array(re.findall(r"\[ (\d+) 1 \]", (written / "post.txt").read_text()), int)
    for name in ("post", "egs"):
        found = summary_of(written / f"{name}.ark")
        assert (found["frames"], found["labels"]) == (len(pdfs), spread(pdfs))
    assert summary_of(written / "soft.ark")["total_weight"] == pytest.approx(sum(lengths), 1e-4)


def test_nnet3_structures_are_those_in_the_text(written):
    sizes = re.findall(r"output <I1V> (\d+)", (written / "egs3.txt").read_text())
    found = summary_of(written / "egs3.ark")
    assert found["frames"] == summary_of(written / "merged.ark")["frames"] == sum(map(int, sizes))
    for structure, frames in zip(found["structures"], (8, 5), strict=True):
        assert structure["count"] == sizes.count(str(frames))
        assert [tuple(part.values()) for part in structure["parts"]] == [
            ("input", frames + 5, 13, -3, frames + 1, 1),
            ("output", frames, 160, 0, frames - 1, 1),
        ]
    assert "t = 0 to 7, 16 sequences" in inspect(written / "merged.ark")


def test_depths_are_those_of_lattice_depth(kaldi, written):
    done = kaldi("lattice-depth ark:lat.ark ark,t:-", cwd=written)
    each = [depth for (depth,) in rows_of(done, float).values()]
    overall = float(re.search(r"density is (\S+)", done.stderr)[1])
    expected = pytest.approx({"min": min(each), "mean": overall, "max": max(each)}, 1e-5)
    by_frame = rows_of(kaldi("lattice-depth-per-frame ark:lat.ark ark,t:-", cwd=written))
    for name in ("lat", "raw"):
        assert summary_of(written / f"{name}.ark")["lattice_depth"] == expected
        for key, depths in by_frame.items():
            assert summary_of(written / f"{name}.ark", "--key", key)["depths"] == depths


def test_states_and_arcs_are_those_in_the_text(written):
    text = (written / "lat.txt").read_text()
    lattices = [re.findall(r"^(\d+)\t(\d+)\t", part, re.MULTILINE) for part in text.split("\n\n")]
    found = summary_of(written / "lat.ark")
    assert found["arcs"] == sum(map(len, lattices))
    assert found["states"] == sum(len(set(np.ravel(arcs))) for arcs in lattices)


@pytest.mark.parametrize(("criterion", "program"), [("smbr", "smbr"), ("mpfe", "mpe")])
def test_the_derivative_is_kaldis(kaldi, written, criterion, program):
    flags = ["--acoustic-scale=0.05", "--silence-phones=1"]
    done = kaldi(
        f"lattice-to-{program}-post {' '.join(flags)} {MODEL} ark:ali.ark ark:lat.ark ark:- |"
        f"post-to-pdf-post {MODEL} ark:- ark,t:-",
        cwd=written,
    )
    key, posteriors = done.stdout.decode().splitlines()[0].split(None, 1)
    frames = re.findall(r"\[(.*?)\]", posteriors)
    expected = [sum(abs(float(weight)) for weight in frame.split()[1::2]) for frame in frames]
    flags += ["--model", MODEL, "--criterion", criterion]
    found = summary_of(
        written / "degs.ark", "--key", summary_of(written / "degs.ark")["first_key"], *flags
    )
    assert max(expected) > 0.1
    assert found["derivative"] == pytest.approx(expected, abs=1e-3)
    pdfs = rows_of(kaldi(f"ali-to-pdf {MODEL} ark:ali.ark ark,t:-", cwd=written))
    assert found["pdfs"] == pdfs[key]


def test_a_model_turns_an_alignment_into_pdfs_and_phones(kaldi, written):
    found = summary_of(written / "ali.ark", "--key", "ada-002", "--model", MODEL)
    for name, program in (("pdfs", "ali-to-pdf"), ("phones", "ali-to-phones --per-frame")):
        expected = rows_of(kaldi(f"{program} {MODEL} ark:ali.ark ark,t:-", cwd=written))
        assert found[name] == expected["ada-002"]


def test_tables_of_other_things_are_named(written):
    assert "first value is an OpenFst FST" in complaint(written / "fsts.ark")
    assert "first value is an FST in text form" in complaint(written / "fsts.txt")
    assert "first value is a single number" in complaint(written / "lengths.ark")
    assert "one number a key" in complaint(written / "lengths.txt")
    for name in ("words.ark", "words.txt"):
        assert summary_of(written / name)["unusable"] == {"the lattice has no alignments": 4}


def kaldi_figures(done):
    pairs = re.findall(r"^(?:number of )?([a-z -]+):? (\d+)$", done.stdout.decode(), re.MULTILINE)
    return {name: int(value) for name, value in pairs}


@pytest.mark.parametrize("binary", ["true", "false"])
def test_nnet2_models_against_nnet_am_info(kaldi, tmp_path, binary):
    done = kaldi(
        f"nnet-am-copy --binary={binary} {MODEL} am && nnet-to-raw-nnet --binary={binary} am raw "
        "&& nnet-am-info am",
        cwd=tmp_path,
    )
    names = {"dimension": "input-dim", "output_dimension": "output-dim"}
    names |= {"left_context": "left-context", "right_context": "right-context"}
    expected = {ours: kaldi_figures(done)[theirs] for ours, theirs in names.items()}
    expected |= {"parameters": kaldi_figures(done)["parameter-dim"], "binary": binary == "true"}
    layers = re.findall(r"component \d+ : (\w+), \D+(\d+), \D+(\d+)", done.stdout.decode())
    expected["layers"] = [{"name": n, "input": int(i), "output": int(o)} for n, i, o in layers]
    for name, kind in (("am", "nnet2 model"), ("raw", "nnet2 raw network")):
        assert summary_of(tmp_path / name).items() >= (expected | {"kind": kind}).items()


@pytest.mark.parametrize("binary", ["true", "false"])
def test_gmm_models_against_gmm_info(kaldi, tmp_path, binary):
    done = kaldi(
        f"gmm-copy --binary={binary} {DEMO}/exp/tri_ali/final.mdl gmm && "
        f"copy-transition-model --binary={binary} gmm bare && gmm-info gmm",
        cwd=tmp_path,
    )
    info = kaldi_figures(done)
    common = {"binary": binary == "true", "phones": info["phones"], "pdfs": info["pdfs"]}
    common["transition_ids"] = info["transition-ids"]
    gmm = {"dimension": info["feature dimension"], "gaussians": info["gaussians"]}
    assert without(summary_of(tmp_path / "bare"), "file") == common | {"kind": "transition model"}
    assert without(summary_of(tmp_path / "gmm"), "file") == common | gmm | {"kind": "GMM model"}


@pytest.mark.parametrize("binary", ["true", "false"])
def test_nnet3_models(kaldi, tmp_path, binary):
    (tmp_path / "config").write_text(NNET3_CONFIG)
    flag = f"--binary={binary}"
    kaldi(f"nnet3-init {flag} config raw && nnet3-am-init {flag} {MODEL} raw am", cwd=tmp_path)
    nodes = {"inputs": {"input": 13}, "outputs": ["output"], "components": 1}
    nodes |= {"left_context": 2, "right_context": 1, "recurrent": False}
    model = {"kind": "nnet3 model", "pdfs": 160}
    assert summary_of(tmp_path / "raw").items() >= (nodes | {"kind": "nnet3 raw network"}).items()
    assert summary_of(tmp_path / "am").items() >= (nodes | model).items()
    assert "input (dimension 13)" in inspect(tmp_path / "am")


def test_an4_against_its_own_records(kaldi, an4):
    lengths = np.loadtxt(an4 / "data/train/utt2num_frames", int, usecols=1)
    features = summary_of(an4 / "data/train/feats.scp")
    assert (features["count"], features["length"]) == (len(lengths), spread(lengths))
    assert features["storage"] == {"compressed": len(lengths)}
    deep = an4 / "exp/denlats_deep/lat.1.gz"
    log = kaldi(f"lattice-depth 'ark:gunzip -c {deep} |' ark:/dev/null").stderr
    depth, frames = re.search(r"density is (\S+) over (\d+)", log).groups()
    found = summary_of(deep)
    assert found["frames"] == int(frames)
    assert found["lattice_depth"]["mean"] == pytest.approx(float(depth), 1e-5)


@pytest.mark.parametrize("network", ["tanh", "pnorm", "block"])
def test_the_networks_of_2014(kaldi_2014, network):
    kinds = {"mdl": "model", "grad": "gradient", "precon": "preconditioner"}
    for suffix, kind in kinds.items():
        path = kaldi_2014 / f"precondition/{network}.{suffix}"
        found = without(summary_of(path), "file", "binary")
        assert (found["kind"], found["pdfs"]) == (f"nnet2 {kind}", 12)
        assert without(summary_of(f"{path}.txt"), "file", "binary") == found


@pytest.mark.parametrize("name", ["epochs1.egs", "epochs1.egs.txt"])
def test_the_unset_context_of_2014_is_no_figure(kaldi_2014, name):
    found = summary_of(kaldi_2014 / "randomize" / name)
    assert found["unusable"] == {"the left context does not fit the input frames": 85}
    assert "left_context" not in found
