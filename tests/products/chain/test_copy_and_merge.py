"""The copy, shuffle, subset and merge commands, on examples that Kaldi makes."""

import pytest

from chain_objectives import kaldi_objective, random_network
from chain_systems import kaldi_chain_examples, kaldi_end_to_end_examples
from egsmith.examples.chain.codec import CHAIN_EXAMPLE, SUPERVISION, lay_out, read_records
from egsmith.examples.chain.lengths import check_lengths
from egsmith.io.blocks import make_record
from egsmith.io.tables import read_table
from support import egsmith, refusal

KINDS = ["constrained", "unnormalized", "unconstrained", "end-to-end"]


@pytest.fixture(scope="module")
def archives(kaldi, demo_chain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kaldi-cegs")
    ivectors = "--online-ivectors=scp:data/train/feats.scp --left-context-initial=2"
    settings = {
        "constrained": {"example_flags": f"--num-frames=30,21 --num-frames-overlap=6 {ivectors}"},
        "unnormalized": {"example_flags": "--num-frames=30 --compress=false", "normalized": False},
        "unconstrained": {"example_flags": "--num-frames=45", "constrained": False},
    }
    for kind, setting in settings.items():
        kaldi_chain_examples(kaldi, demo_chain, folder / kind, **setting)
    kaldi_end_to_end_examples(kaldi, demo_chain, folder / "end-to-end")
    return folder


def records(path):
    return [item for block in read_records(f"ark:{path}") for item in block.items()]


def both(kaldi, line, **settings):
    return egsmith(*line.split(), **settings).stdout, kaldi(line, **settings).stdout


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("merging", ["copy-egs", "merge-egs --minibatch-size=1:4"])
def test_objects_are_written_as_kaldi_wrote_them(kaldi, archives, tmp_path, kind, merging):
    path = tmp_path / "egs"
    kaldi(
        f"nnet3-chain-subset-egs --n=24 ark:{archives / kind} ark:- |"
        f"nnet3-chain-{merging} ark:- ark:{path}"
    )
    examples = read_table(f"ark:{path}", CHAIN_EXAMPLE)
    written = b"".join(make_record(key, CHAIN_EXAMPLE.encode(eg)) for key, eg in examples)
    assert written == path.read_bytes()
    for block in read_records(f"ark:{path}"):
        check_lengths(lay_out(block))
    ours, text = both(kaldi, f"nnet3-chain-copy-egs ark:{path} ark,t:-")
    assert ours == text
    ours, theirs = both(kaldi, "nnet3-chain-copy-egs ark:- ark:-", input=text)
    assert ours == theirs


@pytest.mark.parametrize("binary", [True, False])
def test_supervisions_are_written_as_kaldi_wrote_them(kaldi, demo_chain, tmp_path, binary):
    path = tmp_path / "supervisions"
    kaldi(
        "gunzip -c exp/tri_lats/lat.1.gz |"
        "lattice-align-phones --replace-output-symbols=true exp/tri_lats/final.mdl ark:- ark:- |"
        "chain-get-supervision --lattice-input=true --frame-subsampling-factor=3 --lm-scale=0.5 "
        f"exp/chain/tree exp/chain/0.trans_mdl ark:- ark,{'b' if binary else 't'}:{path}",
        cwd=demo_chain.root,
    )
    values = read_table(f"ark:{path}", SUPERVISION)
    written = (make_record(key, SUPERVISION.encode(value, binary=binary)) for key, value in values)
    assert b"".join(written) == path.read_bytes()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--frame-shift=1",
        "--frame-shift=2",
        "--frame-shift=-200",
        "--left-context=1 --right-context=3",
        "--frame-shift=2 --left-context=3 --right-context=9",
        "--frame-shift=-1 --right-context=0 --keep-proportion=2",
    ],
)
def test_copying_gives_kaldis_bytes(kaldi, archives, kind, flags):
    ours, theirs = both(kaldi, f"nnet3-chain-copy-egs {flags} ark:{archives / kind} ark:-")
    assert ours == theirs


def test_a_minibatch_is_shifted_as_by_kaldi(kaldi, archives):
    merged = kaldi(f"nnet3-chain-merge-egs --minibatch-size=5 ark:{archives}/constrained ark:-")
    line = "nnet3-chain-copy-egs --frame-shift=2 ark:- ark:-"
    ours, theirs = both(kaldi, line, input=merged.stdout)
    assert ours == theirs


def test_weights_names_and_several_tables(kaldi, archives, tmp_path):
    keys = [key for key, _ in records(archives / "constrained")]
    (tmp_path / "weights").write_text("".join(f"{k} {n / 7}\n" for n, k in enumerate(keys[2:])))
    (tmp_path / "names").write_text("".join(f"{k} o-{n}\n" for n, k in enumerate(keys[:-2])))
    flags = "--weights=ark:weights --outputs=ark:names --frame-shift=1"
    line = f"nnet3-chain-copy-egs {flags} ark:{archives}/constrained ark:/dev/null ark:-"
    ours, theirs = both(kaldi, line, cwd=tmp_path)
    assert ours == theirs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "flags",
    [
        "--minibatch-size=2",
        "--minibatch-size=1",
        "--minibatch-size=20=3/50=2 --compress=true --measure-output-frames=false",
    ],
)
def test_merging_gives_kaldis_bytes(kaldi, archives, kind, flags):
    ours, theirs = both(kaldi, f"nnet3-chain-merge-egs {flags} ark:{archives / kind} ark:-")
    assert ours == theirs


@pytest.mark.parametrize("kind", KINDS)
def test_remainders_are_kaldis_in_some_order(kaldi, archives, tmp_path, kind):
    merged = both(kaldi, f"nnet3-chain-merge-egs --minibatch-size=1:64 ark:{archives / kind} ark:-")
    for name, data in zip("ab", merged, strict=True):
        (tmp_path / name).write_bytes(data)
    ours, theirs = (sorted(value for _, value in records(tmp_path / name)) for name in "ab")
    assert ours == theirs


def test_languages_are_merged_apart(kaldi, archives):
    queries = ["?lang=en", "?slang=x&lang=de-at&tw=2", "?a=b?lang=en"]
    data = b"".join(
        make_record(key + queries[number % 3], value)
        for number, (key, value) in enumerate(records(archives / "unconstrained"))
    )
    line = "nnet3-chain-merge-egs --multilingual-eg=true --minibatch-size=4 ark:- ark:-"
    ours, theirs = both(kaldi, line, input=data)
    assert ours == theirs
    assert b"-4?lang=de-at \0B" in ours


@pytest.mark.parametrize("kind", ["constrained", "unconstrained"])
def test_kaldi_trains_on_a_whole_pass(kaldi, demo_chain, archives, tmp_path, kind):
    data = (archives / kind).read_bytes()
    for stage in ("copy-egs --frame-shift=1", "shuffle-egs", "merge-egs --minibatch-size=1:16"):
        data = egsmith(*f"nnet3-chain-{stage} ark:- ark:-".split(), input=data).stdout
    (tmp_path / "pass").write_bytes(data)
    example = CHAIN_EXAMPLE.decode(records(archives / kind)[0][1])
    pdfs = example["output"].supervision.label_dim
    model = random_network(kaldi, tmp_path / "0.raw", example["input"].dim, pdfs, scale=0.01)
    if "ivector" in example:
        config = f"input-node name=ivector dim={example['ivector'].dim}\n"
        kaldi(f"nnet3-init {model} - {model}", input=config.encode())
    den = demo_chain.root / "exp/chain/den.fst"
    slow = f"nnet3-copy --learning-rate=1e-7 {model} - |"
    kaldi(f"nnet3-chain-train --use-gpu=no '{slow}' {den} ark:pass 1.raw", cwd=tmp_path)
    before, after = (
        kaldi_objective(kaldi, name, den, "ark:pass", cwd=tmp_path)[0] for name in (model, "1.raw")
    )
    assert after > before


def test_shuffling_sampling_and_dealing_keep_records_whole(archives, tmp_path):
    path = archives / "unconstrained"
    given = records(path)

    def run(line, *outputs):
        egsmith(*f"nnet3-chain-{line} ark:{path} ark:out".split(), *outputs, cwd=tmp_path)
        return records(tmp_path / "out")

    for shuffled in (run("shuffle-egs --srand=1"), run("shuffle-egs --buffer-size=5")):
        assert shuffled != given
        assert sorted(shuffled) == sorted(given)
    kept = run("subset-egs --n=7 --randomize-order=false")
    assert len(kept) == 7
    assert kept == [record for record in given if record in kept]
    dealt = run("copy-egs --random=true", "ark,scp:rest,rest.scp")
    assert dealt != given[::2]
    egsmith("nnet3-chain-copy-egs", "scp:rest.scp", "ark:listed", cwd=tmp_path)
    assert sorted(dealt + records(tmp_path / "listed")) == sorted(given)


@pytest.mark.parametrize("command", ["copy", "shuffle", "subset", "merge"])
def test_bad_input_leaves_no_file(archives, tmp_path, command):
    (tmp_path / "cut").write_bytes((archives / "constrained").read_bytes()[:-200])
    (tmp_path / "empty").touch()
    name = f"nnet3-chain-{command}-egs"
    last = records(archives / "constrained")[-1][0]
    assert f"example {last}: output: truncated" in refusal(name, "ark:cut", "ark:out", cwd=tmp_path)
    assert "examples" in refusal(name, "ark:empty", "ark:out", cwd=tmp_path)
    assert not (tmp_path / "out").exists()
