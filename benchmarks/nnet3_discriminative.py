"""Making nnet3 discriminative examples, beside Kaldi's stages after decoding."""

import re
import shutil
from pathlib import Path

import numpy as np

from benchmarks.agreement import within
from benchmarks.bench import Bench
from benchmarks.chain_agreement import INPUT_LIMIT, sample_of, utterance_of
from benchmarks.chain_recipes import CMVN_FLAGS, report_jobs
from benchmarks.corpus import Corpus
from benchmarks.measuring import BenchmarkError, Program, in_turn, shell
from benchmarks.recipes import in_stages, write_config
from egsmith.examples.nnet3_discriminative.codec import NNET3_DISCRIMINATIVE_EXAMPLE
from egsmith.examples.nnet3_discriminative.example import Nnet3DiscriminativeExample
from egsmith.hmm.transition_model import read_transition_model
from egsmith.io.table_writer import TableWriter
from egsmith.io.tables import read_table

_MODEL = "tdnn/final.mdl"
_LEFT, _RIGHT = 15, 12
_FEATURES = (
    f"apply-cmvn {CMVN_FLAGS} --utt2spk=ark:data/utt2spk.@ scp:data/cmvn.@.scp "
    "scp:data/feats.@.scp ark:-"
)
_GET_EGS = (
    "nnet3-discriminative-get-egs --acoustic-scale=0.1 --num-frames=150 --num-frames-overlap=30 "
    f"--left-context={_LEFT} --right-context={_RIGHT} {_MODEL}"
)
_FRAMES_PER_ITER = 1_000_000
_LEAST_SHARE_CUT_ALIKE = 0.4
_OBJECTIVE_LIMIT = 1e-3


def recipe(bench: Bench) -> None:
    """Both sides have their defaults, so ours also cuts the frames that Kaldi loses."""
    corpus = bench.corpus("wide", 20)
    _write_model(corpus.root)
    inputs = {"root": str(corpus.root), "data": "data", "lang": "lang", "model": _MODEL}
    inputs |= {"alignments": "ali", "lattices": "lats"}
    config = write_config(corpus.root, bench.ours, inputs=inputs, discriminative={})
    ours = Program(f"egsmith run {config} --cores 2", corpus.root, bench.ours, cores=2)
    usages = in_turn(bench.repeats, ours, _kaldi_stages(corpus, bench.theirs))
    held_out = set((bench.ours / "degs/valid_uttlist").read_text().split())
    sides = [f"ark:cat {folder}/degs.*.ark|" for folder in (bench.ours / "degs", bench.theirs)]
    outputs = _compare(corpus.root, sides, held_out, bench.scratch)
    work = f"The nnet3 discriminative recipe, x{corpus.times} ({corpus.hours:.1f} h)"
    bench.compare(work, (usages[0], usages[1]), 4, outputs)
    report_jobs(bench)


def command(bench: Bench) -> None:
    """The stage that takes most of Kaldi's time, from one plain file of each table."""
    corpus, tables = bench.corpus("wide", 20), bench.scratch / "nnet3-discriminative"
    _write_model(corpus.root)
    shell(
        f"mkdir {tables}; for n in $(seq {corpus.parts}); do "
        f"{_FEATURES.replace('@', '$n')} >>{tables}/feats;"
        f"gunzip -c ali/ali.$n.gz >>{tables}/ali; gunzip -c lats/lat.$n.gz >>{tables}/lat; done",
        corpus.root,
    )
    inputs = " ".join(f"ark,s,cs:{tables}/{name}" for name in ("feats", "lat", "ali"))
    usages = bench.race(corpus.root, f"{_GET_EGS} {inputs} ark:OUT")
    sides = [f"ark:{folder}/out" for folder in (bench.ours, bench.theirs)]
    outputs = _compare(corpus.root, sides, set(), bench.scratch)
    bench.compare(f"`nnet3-discriminative-get-egs`, wide x{corpus.times}", usages, 4, outputs)
    shutil.rmtree(tables)


def _write_model(root: Path) -> None:
    """A random network on the alignments' tree. Only its context matters to the examples."""
    dim = int(shell("feat-to-dim scp:data/feats.scp - 2>/dev/null", root))
    pdfs = read_transition_model(root / "ali/final.mdl").num_pdfs
    (root / "tdnn").mkdir(exist_ok=True)
    (root / "tdnn/cmvn_opts").write_text(f"{CMVN_FLAGS}\n")
    (root / "tdnn/network.config").write_text(
        f"input-node name=input dim={dim}\n"
        f"component name=affine type=AffineComponent input-dim={3 * dim} output-dim={pdfs}\n"
        f"component name=softmax type=LogSoftmaxComponent dim={pdfs}\n"
        "component-node name=affine component=affine "
        f"input=Append(Offset(input, -{_LEFT}), input, Offset(input, {_RIGHT}))\n"
        "component-node name=softmax component=softmax input=affine\n"
        "output-node name=output input=softmax\n"
    )
    shell(f"nnet3-init tdnn/network.config - | nnet3-am-init ali/final.mdl - {_MODEL}", root)


def _kaldi_stages(corpus: Corpus, output: Path) -> Program:
    """As `get_degs.sh` arranges them, but without the decoder and the diagnostic sets."""
    archives = corpus.frames // _FRAMES_PER_ITER + 1
    get = (
        f"{_GET_EGS} 'ark,s,cs:{_FEATURES}|' 'ark,s,cs:gunzip -c lats/lat.@.gz|' "
        f"'ark,s,cs:gunzip -c ali/ali.@.gz|' ark,scp:{output}/temp.@.ark,{output}/temp.@.scp"
    )
    deal = f"cat {output}/temp.*.scp | shuf | split -n r/{archives} -a 2 --numeric-suffixes=1 - "
    deal += f"{output}/temp.list."
    copy = (
        f"nnet3-discriminative-copy-egs scp:{output}/temp.list.$(printf %02d @) "
        f"ark:{output}/degs.@.ark"
    )
    return in_stages(corpus, output, 2, (corpus.parts, get), (1, deal), (archives, copy))


def _list_chunks(specifier: str, held_out: set[str]) -> dict[str, int]:
    """The supervised frames of each chunk, by its key."""
    examples = read_table(specifier, NNET3_DISCRIMINATIVE_EXAMPLE)
    return {
        key: example.outputs[0].supervision.num_frames
        for key, example in examples
        if utterance_of(key) not in held_out
    }


def _compare(root: Path, sides: list[str], held_out: set[str], scratch: Path) -> str:
    """Of the chunks that both cut alike, a sample must have the same inputs and objectives."""
    found, expected = (_list_chunks(side, held_out) for side in sides)
    if lacking := set(map(utterance_of, expected)) - set(map(utterance_of, found)):
        raise BenchmarkError(f"{sides[0]} lacks {min(lacking)}, of {len(lacking)} such")
    alike = sorted(key for key in found if found[key] == expected.get(key))
    if (share := len(alike) / max(1, len(expected))) < _LEAST_SHARE_CUT_ALIKE:
        raise BenchmarkError(f"{sides[0]} has only {share:.0%} of Kaldi's chunks")
    ours, theirs = (_pick(side, sample_of(alike)) for side in sides)
    for key, example in ours.items():
        if not example.inputs[0].is_close(theirs[key].inputs[0], INPUT_LIMIT):
            raise BenchmarkError(f"the two chunks {key} have different inputs")
    objectives = [_objectives(root, side, scratch / "sample.degs") for side in (ours, theirs)]
    gap = within(float(np.abs(np.diff(objectives, axis=0)).max()), _OBJECTIVE_LIMIT)
    more = sum(found.values()) / sum(expected.values()) - 1
    return f"chunks' frames {more:+.1%}, {share:.0%} of Kaldi's cut alike, objectives within {gap}"


def _pick(specifier: str, keys: set[str]) -> dict[str, Nnet3DiscriminativeExample]:
    examples = read_table(specifier, NNET3_DISCRIMINATIVE_EXAMPLE)
    return {key: example for key, example in examples if key in keys}


def _objectives(
    root: Path, examples: dict[str, Nnet3DiscriminativeExample], archive: Path
) -> list[float]:
    """Those of sMBR and MMI for each frame, by Kaldi's program."""
    with TableWriter(archive, NNET3_DISCRIMINATIVE_EXAMPLE) as table:
        for key in sorted(examples):
            table.write(key, examples[key])
    objectives = []
    for criterion in ("smbr", "mmi"):
        flags = f"--criterion={criterion} --silence-phones=$(cat lang/phones/silence.csl)"
        log = shell(f"nnet3-discriminative-compute-objf {flags} {_MODEL} ark:{archive}", root)
        objectives.append(float(re.findall(r"for 'output' is (\S+) per frame", log)[0]))
    return objectives
