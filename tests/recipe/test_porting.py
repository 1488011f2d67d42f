"""`init --train-args`. The expected values are those that Kaldi's trainers give their `get_egs`."""

import random
import subprocess

import pytest

from egsmith.recipe.pasted_commands import split_commands
from experiments import load_config
from support import DEMO, egsmith, refusal

CHAIN = "--feat-dir data/train --tree-dir exp/chain_tree --lat-dir exp/tri_lats --dir net"
FRAMES = "--feat-dir data/train --ali-dir exp/tri_ali --lang data/lang --dir net"
RECIPE = """\
  steps/nnet3/chain/train.py --stage=$train_stage \\
    --cmd="$decode_cmd --mem 4G" \\
    --feat.online-ivector-dir exp/ivectors/ \\
    --feat.cmvn-opts "--norm-means=false --norm-vars=false" \\
    --chain.xent-regularize $(perl -e "print 0.5 / $factor") \\
    --chain.lm-opts="--ngram-order=2 --no-prune-ngram-order=1 --num-extra-lm-states=500" \\
    --chain.left-tol 3 --trainer.srand=7 --trainer.frames-per-iter=1500000 \\
    --trainer.dropout-schedule '0,0@0.20,0.3@0.50,0' \\
    --egs.chunk-width=140,100,160 \\
    --egs.chunk-left-context=40 --egs.chunk-right-context=0 \\
    --egs.chunk-left-context-initial=0 --egs.chunk-right-context-final=2 \\
    --egs.dir="$common_egs_dir" \\
    --egs.opts="--frames-overlap-per-eg 0 --constrained false --num_utts_subset 15 --nj $nj" \\
    --feat-dir=data/train --tree-dir=exp/chain_tree --lat-dir=exp/tri_lats \\
    --dir=net  || exit 1;  # It's the last line.
fi
"""


@pytest.fixture
def root(tmp_path):
    """The demo, with a network whose context is 5 and 4."""
    for name in ("data", "exp", "mfcc"):
        (tmp_path / name).symlink_to(DEMO / name)
    (tmp_path / "net/configs").mkdir(parents=True)
    (tmp_path / "net/configs/vars").write_text("model_left_context=5\nmodel_right_context=4\n")
    return tmp_path


def ported(root, flags, *more, **settings):
    """The config as a run sees it, and the warnings."""
    done = egsmith("init", "--train-args", flags, *more, "-o-", cwd=root, **settings)
    (root / "c.yaml").write_bytes(done.stdout)
    warnings = [line for line in done.stderr.splitlines() if ": warning: " in line]
    assert done.stdout.count(b"# warning: ") == len(warnings)
    return load_config([root / "c.yaml"]), warnings


def changed(options):
    usual = type(options)().to_mapping()
    return {key: value for key, value in options.to_mapping().items() if value != usual[key]}


@pytest.mark.parametrize(
    "text",
    [
        RECIPE,
        "\ufeff" + RECIPE.replace("\n", "\r\n").replace("    ", "\t"),
        RECIPE.replace("\\\n", "\n"),
        RECIPE.replace("\\\n", "\\ "),
        RECIPE.replace("steps/nnet3/chain/train.py --stage=", "--stage "),
        "if [ $stage -le 14 ]; then\n python3" + RECIPE.replace("||", ">log 2>&1 ||"),
    ],
    ids=["plain", "windows", "no backslashes", "joined", "no script", "with its surroundings"],
)
def test_a_recipe_as_it_is_pasted(root, text):
    config, warnings = ported(root, text)
    assert (config.seed, warnings) == (7, [])
    assert changed(config.inputs) == {
        "root": str(root),
        "data": "data/train",
        "online-ivectors": "exp/ivectors",
        "network": "net",
        "numerator-lattices": "exp/tri_lats",
        "chain-tree": "exp/chain_tree",
    }
    assert changed(config.chain) == {
        "frames-per-eg": [140, 100, 160],
        "left-context": 46,
        "right-context": 5,
        "left-context-initial": 6,
        "right-context-final": 7,
        "left-tolerance": 3,
        "constrained": False,
        "ngram-order": 2,
        "no-prune-ngram-order": 1,
        "num-extra-lm-states": 500,
        "cmvn-opts": "--norm-means=false --norm-vars=false",
        "frames-per-iter": 1_500_000,
        "num-utts-subset": 15,
    }


def test_the_config_passes_check_and_may_come_from_standard_input(root):
    config, _ = ported(root, "-", input=RECIPE.encode())
    assert config.chain.left_context == 46
    assert b"problem:" not in egsmith("check", root / "c.yaml").stdout


def test_the_trainers_defaults_go_before_those_of_the_experiment(root):
    """Unset, iVectors would switch the CMVN off, and these lattices would have less tolerance."""
    (root / "lats").mkdir()
    (root / "lats/frame_subsampling_factor").write_text("3")
    config, _ = ported(root, f"{CHAIN} --lat-dir lats --feat.online-ivector-dir exp/ivectors")
    assert changed(config.chain) == {
        "frames-per-eg": [20],
        "left-context": 6,
        "right-context": 5,
        "num-extra-lm-states": 1000,
        "frames-per-iter": 800_000,
    }


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (FRAMES, {}),
        (f"{FRAMES} --egs.frames-per-eg 4 --trainer.samples-per-iter 9", {"frames-per-eg": [4]}),
        (f"train_rnn.py {FRAMES}", {"left-context": 45, "frames-per-eg": [20]}),
        (
            f"{FRAMES} --egs.chunk-left-context 3 --egs.opts '--frame-subsampling-factor 2'",
            {"left-context": 8, "frames-per-eg": [20], "frame-subsampling-factor": 2},
        ),
        (
            "--feat-dir data/train --targets-scp t.scp --dir net --egs.opts '--length-tolerance 5'",
            {"targets-length-tolerance": 5},
        ),
    ],
)
def test_frame_level_trainers(root, flags, expected):
    config, warnings = ported(root, flags)
    samples = 9 if "samples" in flags else 20_000 if "left-context" in expected else None
    expected = {"left-context": 5} | expected | ({"samples-per-iter": samples} if samples else {})
    assert (changed(config.nnet3), warnings) == (expected, [])
    assert config.inputs.targets == ("t.scp" if "t.scp" in flags else None)


def test_sparse_targets_are_posteriors_with_the_networks_outputs(root):
    flags = "--feat-dir data/train --targets-scp p.scp --use-dense-targets false --dir net"
    config, _ = ported(root, f"{flags} --trainer.input-model exp/tdnnf/0.mdl")
    assert (config.inputs.posteriors, config.inputs.targets) == ("p.scp", None)
    assert (config.inputs.network, config.nnet3.num_pdfs) == ("exp/tdnnf/0.mdl", 120)


@pytest.mark.parametrize("script", ["steps/nnet3/chain/e2e/train_e2e.py", ""])
def test_end_to_end(root, script):
    (root / "stretched").mkdir()
    (root / "stretched/allowed_lengths.txt").write_text("90\n120\n150\n")
    flags = f"{script} --feat-dir stretched --tree-dir exp/chain_tree --dir net"
    flags += " --chain.frame-subsampling-factor 4 --egs.opts '--normalize-egs true'"
    config, warnings = ported(root, flags, "data/lang")
    assert (warnings, config.warnings()) == ([], [])
    assert changed(config.chain) == {
        "e2e": True,
        "num-lengths": 3,
        "left-context": 7,
        "right-context": 6,
        "frame-subsampling-factor": 4,
        "frames-per-iter": 800_000,
        "num-utts-subset": 1400,
        "num-egs-diagnostic": 700,
    }


def test_a_later_stage_takes_the_graphs_of_its_directory(root):
    for name in ("tree", "0.trans_mdl", "den.fst", "normalization.fst"):
        (root / "net" / name).symlink_to(DEMO / "exp/chain" / name)
    for stage, graphs in {"": "net", "--stage -4": "net", "--stage -6": None}.items():
        config, warnings = ported(root, f"{CHAIN} {stage}")
        assert (config.inputs.chain_graphs, warnings, config.warnings()) == (graphs, [], [])
    assert "$at in --stage" in refusal("init", "--train-args", f"{CHAIN} --stage $at", cwd=root)


def test_the_trainer_has_the_last_word_over_egs_opts(root):
    options = "--frames-per-eg 50 --left-context 30 --deriv-weights-scp w --lattice-prune-beam ''"
    config, warnings = ported(root, f'{CHAIN} --egs.opts "{options}"')
    assert (config.chain.frames_per_eg, config.chain.left_context, warnings) == ((20,), 6, [])
    assert (config.inputs.deriv_weights, config.chain.lattice_prune_beam) == ("scp:w", None)
    assert "--left-context has no effect" in (root / "c.yaml").read_text()


def test_paths_and_flags_of_init_stand_in_for_variables(root):
    flags = "--feat-dir $data --tree-dir exp/chain_tree --lat-dir ${lats} --dir exp/x --egs.dir"
    config, _ = ported(root, flags, "data/train", "exp/tri_lats", "exp/chain_tree", "--network=net")
    assert config == ported(root, CHAIN)[0]
    mixed, _ = ported(root, CHAIN, "--corpus=a=data/train,exp/tri_lats")
    assert (mixed.inputs.data, mixed.inputs.corpora["a"].data) == (None, "data/train")
    assert mixed.chain == config.chain


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--egs.opts '--cut-zero-frames 5'", "--egs.opts --cut-zero-frames is left out"),
        ("--egs.chunk-widht 50", "did you mean --egs.chunk-width?"),
        ("--stage -4", "give them with --chain-graphs"),
        ("--tree-dir exp/chain", "--chain.lm-opts is left out, since egsmith takes exp/chain/"),
        ("--dir later --egs.chunk-left-context 9", "--egs.chunk-left-context cannot be added"),
    ],
)
def test_what_cannot_be_expressed_is_named(root, flags, warning):
    done = egsmith("init", "--train-args", f"{CHAIN} {flags}", "-o-", cwd=root)
    (line,) = (line for line in done.stderr.splitlines() if ": warning: " in line)
    assert warning in line
    assert b"  # warning: " in done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "expected the flags of one call, but found none"),
        (f"train.py {CHAIN}; train.py {CHAIN}", "but found 2"),
        (f"steps/nnet3/chain2/train.sh {CHAIN}", "chain2/train.sh are not read; only of"),
        (f"{CHAIN} --egs.chunk-width $w --dir ${{d}}_sp", "${d} in --dir, $w in --egs.chunk-width"),
        (f"{CHAIN} --egs.opts '--online-cmvn $on'", "$on in --egs.opts --online-cmvn"),
        (f"{CHAIN} --egs.opts $more", "$more in --egs.opts"),
        (f'{CHAIN} ${{x:+--egs.opts "$x"}}', 'the flags in ${x:+--egs.opts "$x"}'),
        (f"{CHAIN} --egs.chunk 5", "--egs.chunk could be"),
        (f"{CHAIN} --egs.opts --constrained false", "--egs.opts has no value; if your shell"),
        (f"{CHAIN} --egs.opts=--constrained false", "expected a flag, but found 'false'"),
        (f"{CHAIN} --egs.opts '--constrained maybe'", "--constrained: constrained must be true"),
        (f"{CHAIN} --egs.chunk-left-context -2", "--egs.chunk-left-context must be at least 0"),
        (f"{CHAIN} --chain.lm-opts=--order=3", "--chain.lm-opts: unknown key 'order'"),
        (f'{CHAIN} --cmd "run.pl', "a quote is not closed"),
        ("train_e2e.py --feat-dir data/train --tree-dir exp/chain_tree", "also need lang;"),
    ],
)
def test_refusals(root, flags, message):
    assert message in refusal("init", "--train-args", flags, cwd=root)
    assert not (root / "config.yaml").exists()


def test_words_are_split_as_by_a_shell():
    rng = random.Random(0)
    parts = ["a", "--b=", " ", " ", "'c \"d'", '"e \'f\\" \\g"', "''", "x\\ y", "\\\n", "é", "z#"]
    texts = ["w " + "".join(rng.choices(parts, k=12)) for _ in range(200)]
    script = "".join(f"printf '%s\\0' {text}\n\necho\n" for text in texts)
    printed = subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout
    for text, line in zip(texts, printed.decode().splitlines(), strict=True):
        assert split_commands(text) == [line.split("\0")[:-1]], text
