"""What the manual shows of the Python API, and nothing else. Users' programs rely on it, so entries
here may be added to, but never changed or removed.
"""

import dataclasses
import functools
import importlib.util
import inspect
import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pytest

import egsmith
from manual import Shown, first_column, prose, section, spans, tables
from support import need, run

# `=` marks a parameter that may be left out.
CALLS = {
    "read_table": "specifier codec * root=",
    "read_object": "name codec * root=",
    "write_object": "name codec value * binary=",
    "RandomAccessTable": "specifier codec * root= relocate=",
    "RandomAccessTable.get": "key",
    "RandomAccessTable.close": "",
    "TableWriter": "specifier codec",
    "TableWriter.write": "key value",
    "TableWriter.write_block": "block",
    "TableWriter.close": "",
    "Codec.encode": "value * binary=",
    "Codec.decode": "data",
    "RecordBlock.items": "",
    "compress": "matrix method=",
    "CompressedMatrix.decompress": "",
    "Posteriors": "bounds labels weights",
    "Posteriors.from_labels": "labels",
    "Posteriors.from_lists": "frames",
    "Posteriors.to_lists": "",
    "SparseMatrix": "dim bounds columns values",
    "SparseMatrix.to_dense": "",
    "Lattice.from_arcs": "arcs * start= num_states=",
    "Lattice.to_arcs": "",
    "read_transition_model": "name",
    "read_acoustic_model": "name",
    "write_acoustic_model": "name model * binary=",
    "TransitionModel.to_pdfs": "alignment",
    "AcousticModel.log_likelihoods": "features",
    "make_discriminative_example": (
        "lattice alignment features * left_context right_context weight= speaker_vector="
    ),
    "split_example": "example transitions options= * log_likelihoods=",
    "combine_examples": "examples options=",
    "append_examples": "examples",
    "DiscriminativeExample": "alignment lattice features left_context weight= speaker_vector=",
    "DiscriminativeExample.compressed": "",
    "DiscriminativeExample.inputs": "",
    "Criterion": "transitions options=",
    "Criterion.derivative": "lattice alignment log_likelihoods=",
    "Derivative.dense": "num_pdfs",
    "GradientHash.zeros": "num_pdfs dim",
    "GradientHash.add_example": "example criterion",
    "GradientHash.difference": "reference",
    "FrameRandomizer": "options",
    "FrameRandomizer.add": "utterance features posteriors speaker_vector=",
    "FrameRandomizer.blocks": "",
    "build_frame_examples": "utterance features posteriors options",
    "FrameExample": "labels input_frames left_context= speaker_vector=",
    "NnetIo": "name indexes matrix",
    "NnetIo.from_features": "name features * first_time= time_stride=",
    "NnetIo.from_posteriors": "name posteriors dim * first_time= time_stride=",
    "NnetIo.to_dense": "",
    "NnetIo.compressed": "",
    "NnetIo.is_close": "other tolerance=",
    "Nnet3Example": "io",
    "Nnet3Example.compressed": "",
    "Nnet3Example.is_close": "other tolerance=",
    "extract_dense_examples": "features targets options * root=",
    "extract_nnet3_examples": "features posteriors options * root=",
    "merge_examples": "examples",
    "read_minibatches": "specifier options * root=",
    "extract_chain_examples": "features supervisions options * normalization= root=",
    "ChainExample": "inputs outputs",
    "ChainOutput.from_supervision": "name supervision deriv_weights= * frame_stride first_time=",
    "Nnet3DiscriminativeExample": "inputs outputs",
    "DiscriminativeOutput.from_supervision": (
        "name supervision deriv_weights= * frame_stride first_time="
    ),
    "DiscriminativeSupervision": "* weight= num_sequences= frames_per_sequence alignment lattice",
    "Acceptor.to_arcs": "",
    "compute_prob": "model examples options=",
    "compute_gradient": "model examples options= * seed=",
    "compute_preconditioner": "model examples options= * seed=",
    "sum_preconditioners": "parts",
    "precondition": "preconditioner gradient options=",
    "update_model": "model preconditioner validation options=",
    "RunFeatures": "output_dir section= * left_context= right_context=",
    "RunFeatures.read": "data * root= transforms= online_ivectors= spk_vecs= relocate=",
    "UtteranceFeatures": "key inputs ivectors",
}

READING = "batch_size= buffer_size= shuffle= seed= rank= world_size= equal_batches="
WINDOW = f"{READING} left_context= right_context="
DATASETS = {
    "FrameExamples": f"archives * {WINDOW}",
    "DiscriminativeExamples": f"archives * {WINDOW} frame_shifts=",
    "Nnet3Examples": f"archives * {READING}",
    "ChainExamples": f"archives * {WINDOW} frame_shifts=",
    "ShardFrames": f"output_dir part= * {WINDOW}",
    "ShardChunks": f"output_dir section= part= * {WINDOW} frame_shifts=",
}

FURTHER_KEYWORDS = {
    **dict.fromkeys(DATASETS, "egsmith.torch.options:DatasetOptions"),
    "SequenceLoss": "egsmith:PosteriorOptions",
    "ChainLoss": "egsmith.torch.chain_loss:ChainLossOptions",
    "NaturalGradient": "egsmith.torch.natural_gradient.optimizer:NaturalGradientOptions",
    "Nnet3Model.load": "egsmith.torch.nnet3.model:_Loading",
    "Nnet3Model.forward": "egsmith.torch.nnet3.model:_Framing",
    **dict.fromkeys(
        ("Nnet3Model.compute", "Nnet3Model.compute_each", "write_log_likelihoods"),
        "egsmith.torch.nnet3.chunks:ChunkingOptions",
    ),
}

FIELDS = {
    "Labels": "pdfs weights",
    "FrameBatch": "inputs labels",
    "Nnet3Batch": "features labels indexes",
    "SequenceBatch": "inputs lengths weights alignments lattices names made_for",
    "Nnet3SequenceBatch": "features supervisions deriv_weights indexes names made_for",
    "ChainBatch": "features supervisions deriv_weights indexes names",
}

EXTRA_CONTEXTS = (
    "extra_left_context= extra_right_context= extra_left_context_initial= "
    "extra_right_context_final="
)

TORCH_CALLS = {
    **DATASETS,
    **{f"{dataset}.set_epoch": "epoch" for dataset in DATASETS},
    **{f"{dataset}.state_dict": "" for dataset in DATASETS},
    **{f"{dataset}.load_state_dict": "state_dict" for dataset in DATASETS},
    **{f"{dataset}.left_out": "num_workers=" for dataset in DATASETS},
    **{f"{batch}.to": "device non_blocking=" for batch in FIELDS},
    "SequenceLoss": (
        "model * priors= reduction= criterion= acoustic_scale= silence_phones= one_silence_class= "
        "boost= drop_frames= apply_deriv_weights="
    ),
    "SequenceLoss.forward": "log_probs batch * name=",
    "cross_entropy": "log_probs labels * reduction=",
    "Nnet2Model.load": "name",
    "Nnet2Model.save": "name * binary=",
    "Nnet3Model.load": "name * frame_subsampling_factor= seed=",
    "Nnet3Model.save": "name * binary=",
    "Nnet3Model.forward": (
        "inputs ivector= * outputs= indexes= extra_left_context= extra_right_context= "
        "output_frames="
    ),
    "Nnet3Model.compute": (
        f"features ivectors= * node= frames_per_chunk= online_ivector_period= {EXTRA_CONTEXTS}"
    ),
    "Nnet3Model.compute_each": (
        f"utterances * node= frames_per_chunk= online_ivector_period= {EXTRA_CONTEXTS}"
    ),
    "Nnet3Model.layer": "name",
    "Nnet3Model.freeze": "* names",
    "Nnet3Model.unfreeze": "* names",
    "Nnet3Model.set_dropout_proportion": "proportion * names",
    "Nnet3Model.recomputing_batch_norm": "",
    "NaturalGradient": (
        "module lr * max_param_change= l2_regularize_factor= max_change= l2_regularize= seed="
    ),
    "NaturalGradient.close": "",
    "ChainLoss": (
        "den_graph * reduction= leaky_hmm_coefficient= l2_regularize= out_of_range_regularize= "
        "xent_regularize= apply_deriv_weights="
    ),
    "ChainLoss.forward": "outputs batch xent_outputs= * name=",
    "write_log_likelihoods": (
        "module features data output * root= transforms= online_ivectors= spk_vecs= relocate= "
        f"priors= frames_per_chunk= {EXTRA_CONTEXTS}"
    ),
}

TORCH_MEMBERS = {
    **FIELDS,
    "ShardFrames": "num_frames num_pdfs input_dim left_context right_context",
    "ShardChunks": (
        "num_pdfs input_dim ivector_dim left_context right_context frame_subsampling_factor "
        "den_graph"
    ),
    "Nnet2Model": "left_context right_context input_dim output_dim layers priors",
    "Nnet3Model": "left_context right_context input_dim ivector_dim output_dim layers priors",
    "ChainLoss": "parts",
}

OPTIONS = {
    "SplitOptions": (
        "criterion drop_frames acoustic_scale max_length collapse_transition_ids determinize "
        "minimize determinize_budget split excise test"
    ),
    "CombineOptions": "max_length batch_size hard_max_length",
    "PosteriorOptions": (
        "criterion drop_frames acoustic_scale silence_phones one_silence_class boost"
    ),
    "FrameExampleOptions": "left_context right_context num_pdfs num_frames const_feat_dim",
    "RandomizerOptions": (
        "left_context right_context num_pdfs srand num_epochs num_samples frequency_power "
        "local_balance"
    ),
    "Nnet3ExampleOptions": (
        "left_context right_context left_context_initial right_context_final num_frames_overlap "
        "frame_subsampling_factor num_frames length_tolerance targets_length_tolerance num_pdfs "
        "compress online_ivectors ivectors online_ivector_period srand max_skipped"
    ),
    "DenseExampleOptions": (
        "left_context right_context left_context_initial right_context_final num_frames_overlap "
        "frame_subsampling_factor num_frames compress online_ivectors ivectors "
        "online_ivector_period max_skipped length_tolerance targets_length_tolerance num_targets "
        "srand"
    ),
    "MergeOptions": (
        "minibatch_size compress measure_output_frames discard_partial_minibatches multilingual_eg"
    ),
    "ChainExampleOptions": (
        "left_context right_context left_context_initial right_context_final num_frames_overlap "
        "frame_subsampling_factor num_frames length_tolerance supervision_length_tolerance "
        "compress online_ivectors ivectors online_ivector_period srand max_skipped long_key "
        "deriv_weights_rspecifier normalization_fst_scale transition_model keep_short"
    ),
    "MinibatchOptions": "minibatch_size",
    "ApplyOptions": "alpha renormalize do_precondition scale normalize",
    "PreconditionOptions": "alpha renormalize minibatch_size",
}

MEMBERS = {
    "RandomAccessTable": "__getitem__ __contains__ __enter__",
    "TableWriter": "count __enter__",
    "RecordBlock": "__len__",
    "CompressedMatrix": "shape",
    "Compression": (
        "AUTOMATIC SPEECH_FEATURE TWO_BYTE TWO_BYTE_SIGNED_INTEGER ONE_BYTE "
        "ONE_BYTE_UNSIGNED_INTEGER ONE_BYTE_ZERO_ONE"
    ),
    "SparseMatrix": "shape",
    "Lattice": "num_states start",
    "TransitionModel": "num_pdfs num_transition_ids pdfs phones",
    "AcousticModel": "transitions network priors",
    "Network": "input_dim output_dim left_context right_context",
    "DiscriminativeExample": "num_frames right_context",
    "SplitStatistics": (
        "lattices undeterminized segments segments_kept frames frames_needed frames_after_split "
        "frames_after_excise forced_cuts kept_too_long longest_lattice longest_after_split "
        "longest_after_excise __add__"
    ),
    "Derivative": "frames pdfs values objective",
    "GradientHash": "matrix numerator_weight denominator_weight frames __add__",
    "FrameRandomizer": "num_frames __iter__ __len__",
    "FrameExample": "right_context features",
    "NnetIo": "indexes dim structure",
    "Nnet3Example": "structure __getitem__ __contains__",
    "ChainExample": "inputs outputs __getitem__ __contains__",
    "ChainOutput": "name indexes supervision deriv_weights",
    "Supervision": (
        "graphs frames_per_sequence num_sequences label_dim is_constrained weight alignment_pdfs"
    ),
    "Nnet3DiscriminativeExample": "inputs outputs __getitem__ __contains__",
    "DiscriminativeOutput": "name indexes supervision deriv_weights",
    "DiscriminativeSupervision": "alignment lattice",
    "Acceptor": "start finals num_states num_arcs",
    "Score": "log_prob accuracy frames weight",
    "Update": "model log_prob_before plain preconditioned",
    "UnusableUtteranceError": "reason",
    "RunFeatures": (
        "section left_context right_context input_dim num_pdfs frame_subsampling_factor "
        "ivector_dim ivector_period chunk_sizes priors"
    ),
}

CODECS = (
    *("MATRIX", "DOUBLE_MATRIX", "STORED_MATRIX", "VECTOR", "DOUBLE_VECTOR", "INT_VECTOR"),
    *("POSTERIORS", "COMPACT_LATTICE", "LATTICE"),
    *("DISCRIMINATIVE_EXAMPLE", "FRAME_EXAMPLE", "NNET3_EXAMPLE"),
    *("CHAIN_EXAMPLE", "SUPERVISION", "FST", "NNET3_DISCRIMINATIVE_EXAMPLE"),
)

BASES = {
    "EgsmithError": {"Exception"},
    "OptionError": {"EgsmithError", "ValueError"},
    "DataError": {"EgsmithError", "ValueError"},
    "UnusableUtteranceError": {"DataError"},
}


class Api(NamedTuple):
    module: ModuleType
    calls: dict
    members: dict
    others: tuple
    shown: Shown


@pytest.fixture(scope="module", params=["egsmith", "egsmith.torch"])
def api(request):
    if request.param == "egsmith":
        shown = Shown(prose("docs/python-api.md"), egsmith.__all__)
        return Api(egsmith, CALLS, MEMBERS, (*OPTIONS, *CODECS, *BASES), shown)
    need(importlib.util.find_spec("torch"), "needs PyTorch: run `make torch`")
    module = importlib.import_module(request.param)
    text = prose("docs/pytorch.md", "docs/nnet3-models.md", "docs/datasets.md", "docs/decoding.md")
    # A module's `forward` is shown as a call of an instance.
    text = re.sub(r"(`(\w+)\([^`]*` is a module, called as\s`)\w+", r"\1\2.forward", text)
    shown = Shown(text, module.__all__, {"every dataset": DATASETS})
    return Api(module, TORCH_CALLS, TORCH_MEMBERS, (), shown)


def find(module, name):
    return functools.reduce(getattr, name.split("."), module)


def words(pinned):
    return set(re.findall(r"\w+", pinned))


@functools.cache
def members_of(kind):
    if not isinstance(kind, type):
        return set()
    ours = [base for base in kind.__mro__ if base.__module__.startswith("egsmith.")]
    source = "".join(map(inspect.getsource, ours))
    targets = re.findall(r"^ +(self\.[^=\n]*) = ", source, re.MULTILINE)
    assigned = re.findall(r"self\.(\w+)(?=[,: ])", "".join(f"{target} " for target in targets))
    return {
        *dir(kind),
        *(name for base in ours for name in inspect.get_annotations(base)),
        *assigned,
    }


def test_the_public_names_are_those_of_the_manual(api):
    pinned = {name.partition(".")[0] for name in (*api.calls, *api.members, *api.others)}
    assert set(api.module.__all__) - {"__version__"} == pinned == api.shown.names


def test_the_version_codecs_and_errors():
    assert sorted(egsmith.__all__) == dir(egsmith)
    assert "__version__" in egsmith.__all__
    assert re.fullmatch(r"\d+\.\d+\.\d+.*", egsmith.__version__)
    assert all(isinstance(getattr(egsmith, name), egsmith.Codec) for name in CODECS)
    for name, bases in BASES.items():
        assert bases <= {base.__name__ for base in getattr(egsmith, name).__mro__}


def test_calls_keep_working(api):
    """Only new parameters that may be left out, and that move no other, may be added."""
    for name, pinned in api.calls.items():
        listed = inspect.signature(find(api.module, name)).parameters
        named = [p for p in listed.values() if p.name != "self" and p.kind is not p.VAR_KEYWORD]
        positional = pinned.partition("*")[0].replace("=", "").split()
        ordered = [p.name for p in named if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert ordered[: len(positional)] == positional, name
        assert words(pinned) <= {p.name for p in named} | further_keywords(name), name
        assert {p.name for p in named if p.default is p.empty} <= set(pinned.split()), name


def further_keywords(name):
    """Those that a call takes as `**options`, from the class that it hands them to."""
    if kind := FURTHER_KEYWORDS.get(name):
        return {field.name for field in dataclasses.fields(pkgutil.resolve_name(kind))}
    return set()


def test_classes_keep_their_members(api):
    for name, pinned in api.members.items():
        assert words(pinned) <= members_of(getattr(api.module, name)), name


@pytest.mark.parametrize(("name", "pinned"), OPTIONS.items(), ids=list(OPTIONS))
def test_options_keep_their_fields(name, pinned):
    fields = dataclasses.fields(getattr(egsmith, name))
    assert words(pinned) <= {field.name for field in fields}
    assert all(field.default is not dataclasses.MISSING for field in fields)


def test_the_pinned_calls_are_those_of_the_manual(api):
    shown = {
        name: parameters
        for name, parameters in api.shown.parameters.items()
        if "." not in name or is_member(api, *name.split("."))
    }
    assert shown == {name: words(pinned) for name, pinned in api.calls.items()}


def test_the_pinned_members_are_those_of_the_manual(api):
    shown = {
        f"{name}.{member}"
        for name, members in api.shown.members.items()
        for member in members
        if is_member(api, name, member) and name not in OPTIONS
    }
    pinned = {f"{name}.{word}" for name, text in api.members.items() for word in words(text)}
    assert shown - api.calls.keys() == pinned


def is_member(api, name, word):
    """A row may also mention a parameter or another class."""
    return word in members_of(getattr(api.module, name))


def test_the_pinned_fields_are_the_flags_that_the_manual_names():
    (rows,) = (rows for head, rows in tables(prose("docs/python-api.md")) if head[1] == " Fields ")
    shown = {}
    for name, text in rows:
        source, *limits = spans(text)
        page = "docs/configuration.md" if "section" in text else "docs/commands.md"
        flags = [span.lstrip("-").partition("=")[0] for span in first_column(section(page, source))]
        if " from " in text:
            flags = flags[flags.index(limits[0]) : flags.index(limits[1]) + 1]
        elif " but not " in text:
            flags.remove(*limits)
        shown[name.strip("` ")] = {flag.replace("-", "_") for flag in flags}
    assert shown == {name: words(pinned) for name, pinned in OPTIONS.items()}


def test_a_word_counts_only_for_its_own_class():
    page = (
        "`One(a, *, b=2)` has no `size`.\n\n"
        "| Name | Use |\n|---|---|\n| `One` | `first(c)` |\n| `Two` | `second`, not third |\n\n"
        "| Argument of `Two.second` | Meaning |\n|---|---|\n| `d` | like `e` |\n"
    )
    shown = Shown(page, ["One", "Two", "Three"])
    assert shown.names == {"One", "Two"}
    assert shown.members == {"One": {"first"}, "Two": {"second"}}
    assert shown.parameters == {"One": {"a", "b"}, "One.first": {"c"}, "Two.second": {"d"}}


def test_type_checkers_see_what_programs_get():
    """A stub exports only what it imports as `NAME as NAME`."""
    stub = Path(egsmith.__file__).with_suffix(".pyi").read_text()
    assert sorted(re.findall(r"\b(\w+) as \1\b", stub)) == sorted(egsmith.__all__)
    seen = {}
    exec(stub, {"__package__": "egsmith"}, seen)
    assert seen == {name: getattr(egsmith, name) for name in egsmith.__all__}


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="read_tables"):
        _ = egsmith.read_tables


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["-c", "import egsmith"], ["-m", "egsmith", "--help"]])
def test_starting_loads_nothing_heavy(arguments):
    log = run([sys.executable, "-X", "importtime", *arguments]).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "egsmith" in loaded
    assert not loaded & {"numpy", "numba", "torch", "snakemake"}
