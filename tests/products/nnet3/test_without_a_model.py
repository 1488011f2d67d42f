"""The section `nnet3` on dense targets, and on posteriors with `num-pdfs`."""

import json

import numpy as np
import pytest
import yaml

from chunk_runs import IVECTORS, nnet3_run
from dense_targets import FRAMES, ONLY_DATA, random_targets, write_targets
from egsmith.examples.nnet3.codec import NNET3_EXAMPLE, read_records
from egsmith.hmm.posteriors import POSTERIORS, Posteriors
from egsmith.io.codec import read_object
from egsmith.io.compression import compress
from egsmith.io.matrices import MATRIX, VECTOR, dense
from egsmith.io.tables import read_table
from egsmith.products.run_features import RunFeatures
from egsmith.recipe.run import Run
from egsmith.shards.stored import load_document, save_document
from experiments import (
    assert_kept,
    catalog_of,
    load_config,
    put,
    run_recipe,
    snapshot,
    write_config,
)
from nnet3_support import write_table
from support import DEMO, egsmith, refusal

KEYS = list(FRAMES)
ALIGNMENTS = {"alignments": "exp/nnet2_ali"}


def examples_of(output):
    paths = [*output.glob("nnet3_egs/egs.*.ark"), output / "nnet3_egs/valid_diagnostic.egs"]
    return {key: eg for path in paths for key, eg in read_table(f"ark:{path}", NNET3_EXAMPLE)}


def write_posteriors(folder):
    labels = {key: Posteriors.from_labels(np.arange(n) % 4) for key, n in FRAMES.items()}
    write_table(folder / "post.ark", POSTERIORS, labels)
    return ONLY_DATA | {"posteriors": folder / "post.ark"}


def checked(folder, inputs, **sections):
    done = egsmith("check", write_config(folder, inputs, **sections), check=False)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout.decode() + done.stderr


@pytest.mark.slow
def test_whole_runs_follow_the_outputs(tmp_path):
    """From posteriors to targets, beside another section, and then to targets of another size."""
    section = {"frames-per-eg": 50, "num-pdfs": 5}
    mine = put(tmp_path / "out/nnet3_egs", "tree", "phones.txt")
    output = run_recipe(write_config(tmp_path, write_posteriors(tmp_path), nnet3=section))
    assert {example["output"].dim for example in examples_of(output).values()} == {5}
    priors = read_object(output / "nnet3_egs/priors.vec", VECTOR)
    assert priors == pytest.approx([0.2] * 5, abs=0.005)

    inputs = write_targets(tmp_path, random_targets()) | ALIGNMENTS
    inputs["transforms"] = "exp/tri_ali"
    config = write_config(tmp_path, inputs, nnet3={"frames-per-eg": 50}, frames={})
    run_recipe(config)
    assert_kept(mine)
    assert not (output / "nnet3_egs/priors.vec").exists()
    assert (output / "egs/tree").exists()
    assert (output / "egs/priors.vec").exists()
    features = RunFeatures(output, "nnet3")
    assert (features.num_pdfs, features.priors) == (3, None)
    held_out = (output / "nnet3_egs/valid_uttlist").read_text().split()
    rows = np.concatenate([rows for key, rows in random_targets().items() if key not in held_out])
    means = "means of {:.3g} to {:.3g}".format(*rows.mean(axis=0, dtype=float)[[0, 2]])
    assert f"of dimension 3; the columns have {means}" in (output / "work/summary.txt").read_text()
    page = (output / "report.html").read_text()
    assert f"{means} over the {len(rows):,} rows" in page
    assert "No frame has a label" not in page

    # The script file keeps its bytes and times, so only the archive tells of the change.
    narrow = {key: rows[:, :1] for key, rows in random_targets(seed=1).items()}
    script = (tmp_path / "targets.scp").read_text()
    with (tmp_path / "targets.ark").open("r+b") as archive:
        for line in script.splitlines():
            archive.seek(int(line.rpartition(":")[2]))
            archive.write(MATRIX.encode(narrow[line.split()[0]]))
    others = snapshot(output / "egs")
    run_recipe(config)
    assert {example["output"].dim for example in examples_of(output).values()} == {1}
    assert snapshot(output / "egs") == others


def test_the_examples_are_those_of_kaldis_pipeline(kaldi, tmp_path):
    """With chunks of one frame, nothing is left to chance."""
    targets = random_targets()
    targets |= {KEYS[0]: targets[KEYS[0]][:-2], KEYS[1]: compress(targets[KEYS[1]])}
    section = {"frames-per-eg": 1, "compress": True, "cmvn-opts": "--norm-means=false"}
    output = nnet3_run(tmp_path, section, write_targets(tmp_path, targets))
    kaldi(
        "copy-feats scp:data/train/feats.scp ark:- | nnet3-get-egs-dense-targets --left-context=3 "
        f"--right-context=2 ark:- scp:{tmp_path}/targets.scp ark:{tmp_path}/theirs",
        cwd=DEMO,
    )

    def records(*paths):
        blocks = (block for path in paths for block in read_records(f"ark:{path}"))
        return sorted(record for block in blocks for record in block.items())

    ours = records(output / "nnet3_egs/egs.1.ark", output / "nnet3_egs/valid_diagnostic.egs")
    assert len(ours) == sum(FRAMES.values())
    # Kaldi may write an utterance's first frame twice.
    assert ours == sorted(set(records(tmp_path / "theirs")))


def test_targets_at_the_full_rate_are_subsampled_and_misfits_skipped(tmp_path):
    targets = random_targets()
    targets[KEYS[0]] = targets[KEYS[0]][:-2]
    targets[KEYS[1]] = targets[KEYS[1]][:-3]
    targets[KEYS[2]] = np.zeros((0, 0))
    del targets[KEYS[3]]
    section = {"frames-per-eg": "30,18", "frame-subsampling-factor": 3, "num-frames-overlap": 6}
    output = nnet3_run(tmp_path, section, write_targets(tmp_path, targets) | IVECTORS)
    used = set()
    for key, example in examples_of(output).items():
        utterance, _, start = key.rpartition("-")
        used.add(utterance)
        rows = targets[utterance].take(int(start) + example["output"].indexes[:, 1], 0, mode="clip")
        assert np.array_equal(dense(example["output"].matrix), rows)
    assert used == {KEYS[0], *KEYS[4:]}
    skips = (output / "work/nnet3_egs/skipped.tsv").read_text().splitlines()[1:]
    reasons = [line.split("\t")[2] for line in skips]
    assert reasons == ["targets of the wrong length", "empty targets", "no targets"]

    summary = json.loads(egsmith("inspect", "--json", output / "nnet3_egs/egs.1.ark").stdout)
    assert {shape["parts"][-1]["dimension"] for shape in summary["structures"]} == {3}


@pytest.mark.parametrize(("width", "is_compressed"), [(8, True), (40, True), (8, False)])
def test_the_estimate_counts_the_targets(tmp_path, width, is_compressed):
    section = {"frames-per-eg": width, "compress": is_compressed}
    output = nnet3_run(tmp_path, section, write_targets(tmp_path, random_targets(dim=60)))
    said = egsmith("check", tmp_path / "config.yaml").stdout.decode()
    megabytes = float(said.partition("1 archive and ")[2].split()[0])
    written = sum(path.stat().st_size for path in (output / "nnet3_egs").iterdir())
    assert megabytes * 1e6 == pytest.approx(written, rel=0.15)


def test_requests_grow_with_the_targets(tmp_path):
    config = write_config(tmp_path, write_targets(tmp_path, random_targets()), nnet3={})
    requests = Run(load_config([config]))
    catalog_of(config, "nnet3_egs")
    path = tmp_path / "out/work/nnet3_egs/catalog.json"
    document = load_document(path, dict)
    document["plan"]["num_pdfs"], document["sizes"]["longest"] = 2000, 360_000
    save_document(path, document)
    for rule in ("chunk", "diagnostics_nnet3_egs"):
        assert requests.memory_mb(None, 1, rule) > 3 * 360_000 * 2000 * 4 / 1e6
    assert requests.memory_mb(None, 1, "gather_nnet3_egs") > 400_000 * 8 * 2000 * 2 / 1e6

    with (tmp_path / "targets.ark").open("r+b") as archive:
        archive.truncate(100 * 10**9)
    larger = Run(load_config([config]))
    for rule in ("ingest_targets", "chunk", "gather_nnet3_egs"):
        assert larger.minutes(None, 1, rule) > 100 > requests.minutes(None, 1, rule)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows * np.nan, f"{KEYS[5]}: has NaN or infinite values"),
        (lambda rows: np.float64(rows) * 1e300, f"{KEYS[5]}: has NaN or infinite values"),
        (lambda rows: rows[:, :2], f"{KEYS[5]} has dimension 2, but the first has 3"),
    ],
)
def test_check_and_the_steps_refuse_bad_targets(tmp_path, change, message):
    targets = random_targets()
    targets[KEYS[5]] = change(targets[KEYS[5]])
    status, said = checked(tmp_path, write_targets(tmp_path, targets), nnet3={})
    assert status == 1
    assert message in said
    with pytest.raises(ValueError, match=message):
        catalog_of(tmp_path / "config.yaml", "nnet3_egs")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    return {
        "targets": write_targets(folder, random_targets()),
        "subsampled": write_targets(folder / "third", random_targets(step=3)),
        "posteriors": write_posteriors(folder),
        "alignments": ONLY_DATA | ALIGNMENTS,
        "swapped": ONLY_DATA | {"targets": folder / "post.ark"},
        "elsewhere": ONLY_DATA | {"targets": "exp/tri_ali"},
        "nothing": ONLY_DATA,
    }


@pytest.mark.parametrize(
    ("given", "sections", "status", "message"),
    [
        ("targets", {"nnet3": {"num-pdfs": 3}}, 0, "no problems found"),
        ("targets", {"nnet3": {"num-pdfs": 4}}, 1, "targets.scp gives 3 outputs"),
        ("subsampled", {"nnet3": {}}, 1, "`frame-subsampling-factor: 3`"),
        ("posteriors", {"nnet3": {}}, 1, "posteriors need `num-pdfs` here, or else a `model`"),
        ("posteriors", {"nnet3": {"num-pdfs": 3}}, 1, "has the label 3, but there are 3 pdfs"),
        (
            "alignments",
            {"nnet3": {"num-pdfs": 3}},
            1,
            "is 3, but exp/nnet2_ali/final.mdl gives 160",
        ),
        ("swapped", {"nnet3": {}}, 1, "sparse targets go under `posteriors`"),
        ("elsewhere", {"nnet3": {}}, 1, "exp/tri_ali/targets.scp: is needed, but does not exist"),
        ("posteriors alignments", {"nnet3": {}}, 0, "no problems found"),
        ("posteriors alignments", {"nnet3": {"num-pdfs": 4}}, 0, "alignments is not used"),
        ("nothing", {"nnet3": {}}, 1, "alignments, posteriors or targets are needed"),
        ("targets", {"frames": {}}, 1, "targets is not used without a section nnet3"),
        ("targets alignments", {"nnet3": {}}, 0, "warning: inputs: alignments is not used"),
        ("targets posteriors", {"nnet3": {}}, 1, "targets and posteriors could each be"),
        ("targets posteriors alignments", {"nnet3": {}, "frames": {}}, 0, "no problems found"),
    ],
)
def test_what_check_says_of_each_choice(tables, tmp_path, given, sections, status, message):
    named = {key: value for name in given.split() for key, value in tables[name].items() if value}
    found, said = checked(tmp_path, ONLY_DATA | named, **sections)
    assert message in said
    assert found == status
    assert ("is not used" in said) == ("is not used" in message)


def test_targets_may_be_a_directory_or_a_command(tables, tmp_path):
    script = tables["targets"]["targets"]
    (tmp_path / "parts").mkdir()
    lines = script.read_text().splitlines(keepends=True)
    for job in (1, 2):
        (tmp_path / f"parts/targets.{job}.scp").write_text("".join(lines[job - 1 :: 2]))
    for given in (script.parent, tmp_path / "parts", f"scp:cat {script} {' ' * 300}|"):
        status, said = checked(tmp_path, ONLY_DATA | {"targets": given}, nnet3={})
        assert (status, "nnet3_egs: 200 utterances" in said) == (0, True), said


def test_init_switches_on_nnet3(tables):
    def started(*arguments):
        done = egsmith("init", "--root", DEMO, "data/train", *arguments, "-o", "-")
        config = yaml.safe_load(done.stdout)
        return config["inputs"], config.keys() & {"frames", "nnet3"}, done.stderr

    script = str(tables["targets"]["targets"])
    folder = str(tables["subsampled"]["targets"].parent)
    for arguments in ([script], [folder], ["--targets", script]):
        inputs, sections, _ = started(*arguments)
        assert (inputs["targets"], sections) == (arguments[-1], {"nnet3"})
    assert started(script, "exp/nnet2_ali")[1] == {"frames", "nnet3"}
    _, sections, said = started("--posteriors", tables["posteriors"]["posteriors"])
    assert sections == {"nnet3"}
    assert "posteriors need `num-pdfs`" in said
    twice = refusal("init", "--root", DEMO, "data/train", script, "--targets=other.scp", "-o", "-")
    assert "and other.scp could both be the targets" in twice
