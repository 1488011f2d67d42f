"""What users' programs rely on. Entries here may be added to, but never changed or removed."""

import dataclasses
import functools
import importlib.util
import inspect
import re
import sys
from pathlib import Path

import pytest

import egsmith
from support import PROJECT, need, run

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

TORCH_CALLS = {
    "FrameExamples": "archives * left_context= right_context=",
    "DiscriminativeExamples": "archives * left_context= right_context=",
    "Nnet3Examples": "archives",
    "ShardFrames": "output_dir part= * left_context= right_context=",
    "Labels": "pdfs weights",
    "FrameBatch": "inputs labels",
    "Nnet3Batch": "features labels indexes",
    "SequenceBatch": "inputs lengths weights alignments lattices names",
    "SequenceLoss": "model * priors= reduction=",
    "cross_entropy": "log_probs labels * reduction=",
    "Nnet2Model": "model",
    "ChainExamples": "archives * left_context= right_context= frame_shifts=",
    "ChainExamples.left_out": "num_workers=",
    "ShardChunks": "output_dir section= part= * left_context= right_context= frame_shifts=",
    "ChainBatch": "features supervisions deriv_weights indexes names",
    "ChainLoss": "den_graph * reduction=",
    "ChainLoss.forward": "outputs batch xent_outputs= * name=",
    "write_log_likelihoods": (
        "module features data output * root= transforms= online_ivectors= spk_vecs= relocate= "
        "priors= frames_per_chunk="
    ),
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
    "NnetIo": "dim structure",
    "Nnet3Example": "structure __getitem__ __contains__",
    "ChainExample": "inputs outputs __getitem__ __contains__",
    "ChainOutput": "name indexes supervision deriv_weights",
    "Supervision": (
        "graphs frames_per_sequence num_sequences label_dim is_constrained weight alignment_pdfs"
    ),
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
    *("CHAIN_EXAMPLE", "SUPERVISION", "FST"),
)

BASES = {
    "EgsmithError": {"Exception"},
    "OptionError": {"EgsmithError", "ValueError"},
    "DataError": {"EgsmithError", "ValueError"},
    "UnusableUtteranceError": {"DataError"},
}


def test_every_public_name_is_pinned():
    pinned = {name.partition(".")[0] for name in (*CALLS, *OPTIONS, *MEMBERS, *CODECS, *BASES)}
    assert sorted(egsmith.__all__) == dir(egsmith) == sorted({*pinned, "__version__"})
    assert re.fullmatch(r"\d+\.\d+\.\d+.*", egsmith.__version__)
    assert all(isinstance(getattr(egsmith, name), egsmith.Codec) for name in CODECS)
    for name, bases in BASES.items():
        assert bases <= {base.__name__ for base in getattr(egsmith, name).__mro__}


def assert_takes(module, name, pinned):
    """Only new parameters that may be left out, and that move no other, may be added."""
    listed = inspect.signature(functools.reduce(getattr, name.split("."), module)).parameters
    parameters = [p for p in listed.values() if p.name != "self" and p.kind is not p.VAR_KEYWORD]
    positional = pinned.partition("*")[0].replace("=", "").split()
    ordered = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert ordered[: len(positional)] == positional, name
    words = pinned.replace("*", "").split()
    assert {word.rstrip("=") for word in words} <= {p.name for p in parameters}, name
    assert {p.name for p in parameters if p.default is p.empty} <= set(words), name


@pytest.mark.parametrize(("name", "pinned"), CALLS.items(), ids=list(CALLS))
def test_calls_keep_working(name, pinned):
    assert_takes(egsmith, name, pinned)


def test_pytorch_calls_keep_working():
    need(importlib.util.find_spec("torch"), "needs PyTorch: run `make torch`")
    module = importlib.import_module("egsmith.torch")
    assert sorted(module.__all__) == sorted({name.partition(".")[0] for name in TORCH_CALLS})
    for name, pinned in TORCH_CALLS.items():
        assert_takes(module, name, pinned)


@pytest.mark.parametrize(("name", "pinned"), OPTIONS.items(), ids=list(OPTIONS))
def test_options_keep_their_fields(name, pinned):
    fields = dataclasses.fields(getattr(egsmith, name))
    assert set(pinned.split()) <= {field.name for field in fields}
    assert all(field.default is not dataclasses.MISSING for field in fields)


@pytest.mark.parametrize(("name", "pinned"), MEMBERS.items(), ids=list(MEMBERS))
def test_classes_keep_their_members(name, pinned):
    kind = getattr(egsmith, name)
    assigned = re.findall(r"self\.(\w+)(?:: \w+)? = ", inspect.getsource(kind))
    assert set(pinned.split()) <= {*dir(kind), *inspect.get_annotations(kind), *assigned}


def test_type_checkers_see_what_programs_get():
    """A stub exports only what it imports as `NAME as NAME`."""
    stub = Path(egsmith.__file__).with_suffix(".pyi").read_text()
    assert sorted(re.findall(r"\b(\w+) as \1\b", stub)) == sorted(egsmith.__all__)
    seen = {}
    exec(stub, {"__package__": "egsmith"}, seen)
    assert seen == {name: getattr(egsmith, name) for name in egsmith.__all__}


def test_the_manual_has_every_name():
    page = (PROJECT / "docs/python-api.md").read_text(encoding="utf-8")
    words = set(re.findall(r"\w+", page))
    members = {word for pinned in MEMBERS.values() for word in pinned.split() if word[0] != "_"}
    assert {*egsmith.__all__, *(name.rpartition(".")[2] for name in CALLS), *members} <= words


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="read_tables"):
        _ = egsmith.read_tables


@pytest.mark.parametrize("arguments", [["-c", "import egsmith"], ["-m", "egsmith", "--help"]])
def test_starting_loads_nothing_heavy(arguments):
    log = run([sys.executable, "-X", "importtime", *arguments]).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "egsmith" in loaded
    assert not loaded & {"numpy", "numba", "torch", "snakemake"}
