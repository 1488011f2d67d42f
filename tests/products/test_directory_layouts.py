"""The older nnet2 layout and `storage/`, in a rerun of the demo that changes both."""

import importlib.util
import re
import shutil

import pytest

from disks import link_disks, stored_names
from egsmith.errors import DataError, OptionError
from egsmith.examples.frames.example import FRAME_EXAMPLE
from egsmith.io.blocks import read_blocks
from egsmith.recipe.options import Quota
from egsmith.recipe.provenance.storage import disk_of
from egsmith.shards.layout import read_numbering
from egsmith.steps.preflight import preflight
from experiments import SECTIONS, digests, load_config, planned_rules, run_recipe, write_config
from report_support import summary_of
from support import DEMO, egsmith, need

PRODUCTS = ("degs", "egs", "nnet3_egs", "cegs")
# Three archives each, as in the demo.
OLDER = {
    "frames": SECTIONS["frames"] | {"num-jobs-nnet": 3},
    "discriminative": SECTIONS["discriminative"] | {"num-jobs-nnet": 1},
}


def disks_of(output, product):
    return [output.parent / disk / product for disk in "ab"]


def copy_with_disks(demo_output, folder):
    output = shutil.copytree(demo_output, folder / "out")
    for product in PRODUCTS:
        link_disks(output / product, disks_of(output, product))
    return output


def values(path):
    return [
        value for block in read_blocks(f"ark:{path}", FRAME_EXAMPLE) for _, value in block.items()
    ]


@pytest.fixture(scope="module")
def output(demo_output, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    copy_with_disks(demo_output, folder)
    return run_recipe(write_config(folder, jobs=2, **SECTIONS | OLDER))


def test_new_disks_rerun_each_step_that_writes_archives(demo_output, tmp_path):
    copy_with_disks(demo_output, tmp_path)
    rules = planned_rules(write_config(tmp_path, jobs=2, **SECTIONS))
    assert {"gather_egs", "gather_nnet3_egs", "gather_cegs", "combine", "priors"} <= rules
    assert not [rule for rule in rules if rule.startswith(("ingest", "select", "split"))]


def test_each_archive_is_on_its_disk_and_no_other_is_left(output):
    expected = {
        "degs": [
            ["degs.1.1.ark", "priors_egs.2.ark"],
            ["degs.1.0.ark", "degs.1.2.ark", "priors_egs.1.ark"],
        ],
        "egs": [["egs.2.0.ark"], ["egs.1.0.ark", "egs.3.0.ark"]],
        "nnet3_egs": [["egs.2.ark"], ["egs.1.ark", "egs.3.ark"]],
        "cegs": [["cegs.2.ark"], ["cegs.1.ark", "cegs.3.ark"]],
    }
    for product, disks in expected.items():
        assert stored_names(disks_of(output, product)) == disks
        links = {str(path.readlink()) for path in (output / product).glob("*.ark")}
        assert links == {f"storage/{n}/{name}" for n in (1, 2) for name in disks[n - 1]}
    egsmith("verify", output)


def test_the_examples_are_those_of_a_plain_directory(output, demo_output):
    assert digests(output, PRODUCTS[2:]) == digests(demo_output, PRODUCTS[2:])
    for number in range(3):
        plain = demo_output / f"degs/degs.{number + 1}.ark"
        assert (output / f"degs/degs.1.{number}.ark").read_bytes() == plain.read_bytes()
        plain = demo_output / f"egs/egs.{number + 1}.ark"
        assert values(output / f"egs/egs.{number + 1}.0.ark") == values(plain)
    assert digests(output, ["precondition"]) == digests(demo_output, ["precondition"])


def test_the_files_beside_the_archives(output):
    def counts(product):
        names = ("num_jobs_nnet", "iters_per_epoch", "samples_per_iter")
        return [int((output / product / name).read_text()) for name in names]

    assert counts("egs") == [3, 1, int((output / "egs/info/egs_per_archive").read_text())]
    assert counts("degs") == [1, 3, 43180 // 3]
    assert not [*output.glob("egs/info/num_archives"), *output.glob("degs/info/num_archives")]


def test_the_report_and_inspect_see_the_archives(output, demo_output):
    ours, plain = (
        re.findall(r"Examples in an archive: [^.]+", (folder / "report.html").read_text())
        for folder in (output, demo_output)
    )
    assert len(ours) == len(PRODUCTS)
    assert ours == plain
    found = summary_of(output / "degs/degs.1.0.ark", "--plot", output.parent / "first.png")
    assert (found["model"], found["silence_phones"]) == (str(output / "degs/final.mdl"), [1])


def test_verify_names_an_archive_of_another_run(output, tmp_path):
    copy = shutil.copytree(output, tmp_path / "out", symlinks=True)
    (copy / "egs/egs.4.0.ark").touch()
    done = egsmith("verify", copy, check=False)
    assert done.returncode == 1
    assert "egs.4.0.ark: is not from this run" in done.stdout.decode() + done.stderr


def test_kaldi_relabels_and_trains_as_its_older_scripts_do(kaldi, output, tmp_path):
    model, egs = DEMO / "exp/nnet2/final.mdl", output / "egs/egs.2.0.ark"
    pdfs = f"ark:gunzip -c {DEMO}/exp/nnet2_ali/ali.*.gz | ali-to-pdf {model} ark:- ark:- |"
    log = kaldi(f"nnet-relabel-egs '{pdfs}' ark:{egs} ark:{tmp_path}/relabelled").stderr
    assert "WARNING" not in log
    assert (tmp_path / "relabelled").read_bytes() == egs.read_bytes()
    degs = f"ark:nnet-combine-egs-discriminative ark:{output}/degs/degs.1.2.ark ark:- |"
    log = kaldi(f"nnet-train-discriminative-simple {model} '{degs}' {tmp_path}/1.mdl").stderr
    assert 0.5 < float(re.search(r"SMBR objective function is (\S+)", log)[1]) < 1


def test_datasets_read_the_older_layout(output, demo_output):
    need(importlib.util.find_spec("torch"), "needs PyTorch: run `make torch`")
    from egsmith.torch import DiscriminativeExamples, FrameExamples

    for dataset, product in ((FrameExamples, "egs"), (DiscriminativeExamples, "degs")):
        both = (dataset(folder / product, shuffle=False) for folder in (output, demo_output))
        assert all(a.inputs.equal(b.inputs) for a, b in zip(*both, strict=True))
    with pytest.raises(DataError, match=r"has degs\.1\.0\.ark, but this dataset reads egs\.1\.0"):
        FrameExamples(output / "degs")


def test_the_numbering_is_read_in_the_order_of_training(tmp_path):
    (tmp_path / "iters_per_epoch").write_text("2\n")
    with pytest.raises(DataError, match=r"lacks \S+/num_jobs_nnet"):
        read_numbering(tmp_path)
    (tmp_path / "num_jobs_nnet").write_bytes(b"3\r\n")
    numbering, count = read_numbering(tmp_path)
    names = [numbering.name("egs", archive) for archive in range(count)]
    assert names == [f"egs.{each}.ark" for each in ("1.0", "2.0", "3.0", "1.1", "2.1", "3.1")]


@pytest.mark.parametrize(
    ("examples", "frames", "iterations"),
    [(50, 50, 1), (599, 599, 1), (600, 600, 2), (999, 999, 2), (1000, 1000, 3), (11, 4000, 2)],
)
def test_iterations_are_rounded_as_kaldi_does_but_none_is_empty(examples, frames, iterations):
    quota = Quota("samples-per-iter", 100, counts_frames=True, training_jobs=4)
    assert quota.archives(examples, frames) == 4 * iterations


def test_settings_that_no_older_trainer_could_use(tmp_path):
    with pytest.raises(OptionError, match="need one frame an example, but frames-per-eg is 8"):
        load_config([write_config(tmp_path, frames={"num-jobs-nnet": 2, "frames-per-eg": 8})])
    config = write_config(tmp_path, frames={"num-jobs-nnet": 8, "num-samples": 5})
    (problem,) = preflight(load_config([config]), float("inf")).problems
    assert problem.endswith(
        "num-jobs-nnet is 8, but each job needs an example, and there are only 5"
    )


@pytest.mark.parametrize(
    ("disks", "chosen"),
    [(1, "1111111"), (2, "2112212"), (4, "2132214"), (6, "2152234"), (9, "2422594")],
)
def test_the_disks_are_those_that_kaldis_create_data_link_chose(disks, chosen):
    names = ["egs.1", "cegs.12", "priors_egs.10", "egs.1.0", "egs.2.1", "degs.3.7", "egs.16.25"]
    assert "".join(str(disk_of(f"{name}.ark", disks) + 1) for name in names) == chosen
