"""Finding a base model in each layout, all made from the demo's, and packing it for Vosk."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from egsmith.errors import DataError, EgsmithError
from egsmith.experiment.base_model import find_base_model, looks_like_base_model
from egsmith.experiment.model_files import BaseModel
from egsmith.recipe import calls
from support import DEMO, need

MODEL = DEMO / "model"
CHAIN, ONLINE, EXTRACTOR = "exp/chain/tdnn", "exp/chain/tdnn_online", "exp/nnet3_a/extractor"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
MFCC = (MODEL / "conf/mfcc.conf").read_text().partition("--allow-upsample")[0]
STATS = MODEL / "ivector/global_cmvn.stats"
EXTRACTOR_ID = hashlib.md5((MODEL / "ivector/final.ie").read_bytes()).hexdigest()


def put(root, files):
    """Each name gets a text, or a copy of a file or folder. None removes it."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        elif isinstance(content, Path):
            (shutil.copytree if content.is_dir() else shutil.copy)(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def root(tmp_path):
    """The model in all four layouts. The online directory was made on another machine."""
    root, old = tmp_path / "my récipe", "/old/s5/exp/chain/tdnn_online"
    put(root, {"vosk": MODEL, "flat": MODEL / "graph", "flat/ivector": MODEL / "ivector"})
    put(root, {"flat/final.mdl": MODEL / "am/final.mdl", "flat/mfcc.conf": MFCC})
    put(root, {"conf/mfcc.conf": "--use-energy=false\n", "conf/mfcc_hires.conf": MFCC})
    put(root, {EXTRACTOR: MODEL / "ivector", f"{EXTRACTOR}/splice.conf": None})
    put(root, {f"{EXTRACTOR}/splice_opts": "--left-context=3 --right-context=3\n"})
    shared = {"final.mdl": MODEL / "am/final.mdl", "tree": DEMO / "exp/chain/tree"}
    shared["frame_subsampling_factor"] = "3\n"
    trained = {"den.fst": DEMO / "exp/chain/den.fst", "final.ie.id": f"{EXTRACTOR_ID}\n"}
    trained["cmvn_opts"] = "--norm-means=false --norm-vars=false\n"
    trained |= {"graph_a": MODEL / "graph", "graph_a/phones/silence.csl": "1:2:3:4:5\n"}
    put(root / CHAIN, shared | trained)
    online = {"ivector_extractor": root / EXTRACTOR, "conf/mfcc.conf": MFCC}
    online |= {"conf/online_cmvn.conf": "", "conf/splice.conf": MODEL / "ivector/splice.conf"}
    online["conf/online.conf"] = (
        f"--feature-type=mfcc\n--mfcc-config={old}/conf/mfcc.conf\n"
        f"--ivector-extraction-config={old}/conf/ivector_extractor.conf\n"
        "--endpoint.silence-phones=1:2:3\n"
    )
    online["conf/ivector_extractor.conf"] = (
        f"--splice-config={old}/conf/splice.conf\n--cmvn-config={old}/conf/online_cmvn.conf\n"
        f"--lda-matrix={old}/ivector_extractor/final.mat\n"
        f"--global-cmvn-stats={old}/ivector_extractor/global_cmvn.stats\n"
        f"--diag-ubm={old}/ivector_extractor/final.dubm\n"
        f"--ivector-extractor={old}/ivector_extractor/final.ie\n"
        "--num-gselect=5\n--max-remembered-frames=1000\n--max-count=100\n"
    )
    put(root / ONLINE, shared | online)
    return root


def append(path, text):
    path.write_text(path.read_text() + text)


def test_a_vosk_model_is_described_by_paths_from_the_root(root):
    base = find_base_model(root, "vosk")
    assert (base.model, base.model_name) == (Path("vosk/am/final.mdl"), "am/final.mdl")
    graph = [path.as_posix() for path in (base.graph, base.grammar, base.disambiguation)]
    assert graph == ["vosk/graph/HCLr.fst", "vosk/graph/Gr.fst", "vosk/graph/disambig_tid.int"]
    assert base.words is base.tree is base.denominator is base.cmvn_stats is None
    assert (base.feature_config, base.feature_kind) == (Path("vosk/conf/mfcc.conf"), "mfcc")
    assert (base.frame_subsampling_factor, base.acoustic_scale) == (3, 1.0)
    assert (base.cmvn_opts, base.silence_phones) == ("--norm-means=false", (1, 2, 3, 4, 5))
    assert (base.extractor.left_context, base.extractor.max_count) == (3, 100)
    assert all(path.parent == Path("vosk/ivector") for path in base.extractor.paths)
    assert find_base_model(Path("/nowhere"), str(root / "vosk")).model == root / base.model


def test_the_optional_parts_of_a_vosk_model_are_found(root):
    vosk, fst = root / "vosk", DEMO / "exp/chain/den.fst"
    put(vosk, {"am/tree": root / CHAIN / "tree", "am/den.fst": fst, "am/global_cmvn.stats": STATS})
    put(vosk, {"graph/HCLG.fst": fst, "graph/words.txt": DEMO / "data/lang/words.txt"})
    put(vosk, {"conf/mfcc.conf": None, "conf/fbank.conf": "--num-mel-bins=20\n"})
    put(vosk, {"conf/model.conf": "\ufeff--beam=9 # wide\r\n\t--Frame_Subsampling_Factor=2"})
    base = find_base_model(vosk, ".")
    assert (base.graph, base.grammar, base.disambiguation) == (Path("graph/HCLG.fst"), None, None)
    assert (base.words, base.tree) == (Path("graph/words.txt"), Path("am/tree"))
    assert (base.denominator, base.feature_kind) == (Path("am/den.fst"), "fbank")
    assert (base.cmvn_stats, base.cmvn_opts) == (Path("am/global_cmvn.stats"), "--norm-means=true")
    assert (base.frame_subsampling_factor, base.acoustic_scale, base.silence_phones) == (2, 0.1, ())


def test_the_older_layout_has_vosks_fixed_settings(root):
    base = find_base_model(root, "flat")
    assert (base.graph, base.model_name) == (Path("flat/HCLr.fst"), "final.mdl")
    assert (base.frame_subsampling_factor, base.acoustic_scale) == (3, 1.0)
    assert base.silence_phones == tuple(range(1, 11))
    assert base.packed(root)["final.mdl"] == root / "flat/final.mdl"


@pytest.mark.parametrize("prefix", ["", "my récipe/"])
def test_a_chain_directory_is_completed_from_its_recipe(root, prefix):
    put(root, {"exp/nnet3/extractor": root / EXTRACTOR, "exp/nnet3/extractor/final.ie.id": "0f\n"})
    base = find_base_model(root.parent if prefix else root, prefix + CHAIN)
    assert base.graph == Path(prefix, CHAIN, "graph_a/HCLr.fst")
    assert base.feature_config == Path(prefix, "conf/mfcc_hires.conf")
    assert base.extractor.extractor == Path(prefix, EXTRACTOR, "final.ie")
    assert (base.extractor.left_context, base.extractor.right_context) == (3, 3)
    assert (base.tree.name, base.denominator.name) == ("tree", "den.fst")
    assert (base.cmvn_opts, base.silence_phones) == ("--norm-means=false", (1, 2, 3, 4, 5))


def test_keys_name_the_parts_that_are_elsewhere(root):
    for old, new in {EXTRACTOR: "ie", f"{CHAIN}/graph_a": "g", "conf": "c"}.items():
        (root / old).rename(root / new)
    for graph in ("g", "g/HCLr.fst"):
        base = find_base_model(
            root, CHAIN, graph=graph, extractor="ie", feature_config="c/mfcc_hires.conf"
        )
        assert (base.grammar, base.extractor.lda) == (Path("g/Gr.fst"), Path("ie/final.mat"))
        assert base.feature_config == Path("c/mfcc_hires.conf")


def test_a_moved_online_directory_uses_its_own_files_and_its_neighbours_graph(root):
    put(root, {"exp/chain/other": root / CHAIN, "exp/chain/other/tree": DEMO / "exp/nnet2/tree"})
    append(root / ONLINE / "conf/online.conf", "--cmvn-config=/old/conf/online_cmvn.conf\n")
    append(root / ONLINE / "conf/online.conf", "--global-cmvn-stats=/old/global_cmvn.stats\n")
    put(root / ONLINE, {"global_cmvn.stats": STATS})
    base = find_base_model(root, ONLINE)
    assert base.graph == Path(CHAIN, "graph_a/HCLr.fst")
    assert base.feature_config == Path(ONLINE, "conf/mfcc.conf")
    assert base.cmvn_stats == Path(ONLINE, "global_cmvn.stats")
    assert base.extractor.cmvn_stats == Path(ONLINE, "ivector_extractor/global_cmvn.stats")
    assert (base.cmvn_opts, base.silence_phones) == ("--norm-means=true", (1, 2, 3))


def test_a_network_without_ivectors_gets_no_extractor(root):
    model = (MODEL / "am/final.mdl").read_bytes().replace(b"name=ivector", b"name=unknown")
    put(root / CHAIN, {"final.mdl": model, "final.ie.id": None})
    assert find_base_model(root, CHAIN).extractor is None
    with pytest.raises(DataError, match=r"^inputs: base-extractor: .* takes no iVectors"):
        find_base_model(root, CHAIN, extractor=EXTRACTOR)


def test_a_folder_that_only_wraps_a_model_is_looked_into(root):
    put(root, {"download/v1/model": MODEL, "download/__MACOSX/v1/x": "", "download/v1.zip": "PK"})
    assert find_base_model(root, "download/").directory == Path("download/v1/model")


def returned(base: BaseModel) -> BaseModel:
    return base


@pytest.mark.parametrize("path", ["vosk", CHAIN])
def test_a_base_model_survives_the_way_to_a_job(root, path):
    base = find_base_model(root, path)
    plain = json.loads(json.dumps(calls.encode(calls.call(returned, base=base))))
    assert calls.decode(plain)() == base


def test_what_looks_like_a_base_model(root):
    put(root, {"gmm/final.mdl": DEMO / "exp/tri_ali/final.mdl", "gmm/graph": MODEL / "graph"})
    folders = ("vosk", "flat", CHAIN, ONLINE, "gmm", "exp", EXTRACTOR, "absent", "conf/mfcc.conf")
    assert [name for name in folders if looks_like_base_model(root / name)] == list(folders[:3])


ONLINE_CMVN = {f"{CHAIN}/online_cmvn": "", f"{CHAIN}/global_cmvn.stats": STATS}
REFUSALS = [
    ("absent", {}, "absent does not exist in"),
    ("m", {"m.zip": "PK"}, "m does not exist in .*; unpack m.zip"),
    ("m", {"m/model.zip": "PK"}, "m has no model yet; unpack m/model.zip"),
    ("vosk/am/final.mdl", {}, "is a file; give the folder"),
    ("conf", {}, "conf is no model"),
    (".", {}, "is no model itself; give one in it: flat, vosk"),
    ("vosk", {"vosk/am/final.mdl": "<!DOCTYPE html>"}, "final.mdl is an HTML page"),
    ("vosk", {"vosk/am/final.mdl": bytes(4096)}, "final.mdl is only zero bytes"),
    ("vosk", {"vosk/graph/Gr.fst": MODEL / "am/final.mdl"}, "Gr.fst is an acoustic model"),
    ("vosk", {"vosk/rescore/G.carpa": LFS}, "G.carpa is a Git LFS pointer"),
    ("vosk", {"vosk/ivector": None}, "ivector/final.ie is needed"),
    ("vosk", {"vosk/conf/pitch.conf": ""}, "pitch.conf adds pitch"),
    ("flat", {"flat/pitch.conf": ""}, "pitch.conf adds pitch"),
    ("vosk", {"vosk/conf/mfcc.conf": None, "vosk/conf/plp.conf": "--num-ceps=9"}, "is for PLP"),
    ("vosk", {"vosk/conf/model.conf": "--acoustic-scale=x"}, "model.conf: acoustic-scale must"),
    ("vosk", {"vosk/conf/model.conf": "beam=3"}, "model.conf: line 1 is not of the form"),
    (CHAIN, {f"{CHAIN}/frame_subsampling_factor": None}, "not the directory of a chain model"),
    (CHAIN, {f"{CHAIN}/cmvn_opts": "--norm-vars=false"}, "cmvn_opts asks for per-speaker CMVN"),
    (CHAIN, {f"{CHAIN}/cmvn_opts": ""}, "cmvn_opts asks for per-speaker CMVN"),
    (CHAIN, {f"{CHAIN}/cmvn_opts": "", f"{CHAIN}/online_cmvn": ""}, "global_cmvn.stats is needed"),
    (CHAIN, {f"{CHAIN}/graph_a": None}, "no decoding graph .* `base-graph`"),
    (CHAIN, {f"{CHAIN}/graph_b": MODEL / "graph"}, "more than one .*_a, .*_b; .* `base-graph`"),
    (CHAIN, {f"{CHAIN}/final.ie.id": "0f"}, "no iVector extractor with its .* `base-extractor`"),
    (CHAIN, {f"{CHAIN}/final.ie.id": None, EXTRACTOR: None}, "no iVector .* `base-extractor`"),
    (CHAIN, {f"{CHAIN}/final.ie.id": None, "exp/b/extractor": MODEL / "ivector"}, "more than one"),
    (CHAIN, {f"{EXTRACTOR}/final.ie": LFS}, "final.ie is a Git LFS pointer"),
    (CHAIN, {"conf/mfcc_hires.conf": None}, "no feature config .* `feature-config`"),
    (CHAIN, {"conf/fbank_hires.conf": "--dither=0"}, "more than one .* `feature-config`"),
    (CHAIN, {"conf/mfcc_hires.conf": "--num-ceps=17"}, "3 more features .* pitch"),
    (ONLINE, {f"{ONLINE}/conf/online.conf": "--add-pitch=true"}, "but no pitch"),
    (ONLINE, {f"{ONLINE}/conf/online.conf": "--feature-type=plp"}, "but no PLP"),
    (ONLINE, {f"{ONLINE}/ivector_extractor/final.mat": None}, f"{ONLINE}/.*final.mat is needed"),
]


@pytest.mark.parametrize(("path", "changes", "message"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_what_is_wrong_with_a_model_is_named(root, path, changes, message):
    put(root, changes)
    with pytest.raises(EgsmithError, match=f"^inputs: base-model: [^\n]*{message}"):
        find_base_model(root, path)


def test_a_zip_is_named(root):
    with zipfile.ZipFile(root / "model.zip", "w") as archive:
        archive.write(MODEL / "am/final.mdl", "model/am/final.mdl")
    with pytest.raises(DataError, match=r"model\.zip is a zip file; unpack it"):
        find_base_model(root, "model.zip")


def test_each_file_of_a_download_is_named_if_it_is_a_pointer_or_empty_or_missing(root):
    for name, path in find_base_model(root, "vosk").packed(root).items():
        cases = {LFS: "is a Git LFS pointer", "": "is empty", None: "(is needed|nor HCLr)"}
        if name.endswith(("online_cmvn.conf", "splice.conf")):
            del cases[""]
        if name.endswith(("word_boundary.int", "phones.txt")):
            del cases[None]
        for content, message in cases.items():
            put(root / "vosk", {name: content})
            with pytest.raises(DataError, match=message) as caught:
                find_base_model(root, "vosk")
            assert path.name in str(caught.value)
        put(root / "vosk", {name: MODEL / name})


@pytest.mark.parametrize(
    ("path", "keys", "message"),
    [
        (CHAIN, {"graph": "conf"}, "base-graph: conf has neither HCLG.fst nor HCLr.fst"),
        (CHAIN, {"graph": "vosk/graph/Gr.fst"}, "base-graph: .*Gr.fst is a file; give the folder"),
        (CHAIN, {"extractor": "conf"}, "base-extractor: conf/final.ie is needed"),
        (CHAIN, {"extractor": "other"}, "base-extractor: .* not the extractor that .* trained"),
        (CHAIN, {"feature_config": "absent.conf"}, "feature-config: absent.conf is needed"),
        (CHAIN, {"feature_config": "a.conf"}, "feature-config: .* put mfcc or fbank in its name"),
        ("vosk", {"graph": "HCLG.fst"}, "base-graph: .* differs from the model's"),
        ("vosk", {"feature_config": "conf/mfcc.conf"}, "feature-config: .* differs from"),
        (ONLINE, {"extractor": "other"}, "base-extractor: .* differs from the model's"),
    ],
)
def test_what_is_wrong_with_another_key_is_named(root, path, keys, message):
    put(root, {"other": root / EXTRACTOR, "other/final.ie": "<IvectorExtractor> <w> [ ]"})
    put(root, {"a.conf": "--dither=0", "HCLG.fst": DEMO / "exp/chain/den.fst"})
    with pytest.raises(DataError, match=f"^inputs: {message}"):
        find_base_model(root, path, **keys)


def test_keys_that_repeat_the_models_own_parts_change_nothing(root):
    keys = {
        "graph": "flat",
        "extractor": EXTRACTOR,
        "feature_config": str(MODEL / "conf/mfcc.conf"),
    }
    assert find_base_model(root, "vosk", **keys) == find_base_model(root, "vosk")


def test_a_vosk_model_is_packed_whole_with_links_followed(root):
    vosk = root / "vosk"
    put(vosk, {"README": "", ".git/HEAD": "", "am/.DS_Store": "", "../lm/G.txt": ""})
    for link, target in {"rnnlm": "../lm", "am/loop": "..", "up": "..", "gone": "absent"}.items():
        (vosk / link).symlink_to(target)
    names = {path.relative_to(MODEL).as_posix() for path in MODEL.rglob("*") if path.is_file()}
    expected = {name: vosk / name for name in names | {"README", "rnnlm/G.txt"}}
    assert find_base_model(root, "vosk").packed(root) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (ONLINE_CMVN | {f"{CHAIN}/cmvn_opts": "--norm-vars=T"}, "true --norm-vars=true, but Vosk"),
        ({f"{EXTRACTOR}/online_cmvn_iextractor": ""}, "iextractor.*Vosk cannot"),
    ],
)
def test_features_that_vosk_would_compute_differently_are_found_but_not_packed(
    root, changes, message
):
    put(root, changes)
    base = find_base_model(root, CHAIN)
    with pytest.raises(DataError, match=f"^inputs: base-model: .*{message}"):
        base.packed(root)


@pytest.fixture(scope="module")
def hear():
    """Gives Vosk's words with their times and confidences, for some of the demo's recordings."""
    try:
        import soundfile
        import vosk
    except ImportError:
        need(False, "needs Vosk: install the extra `finetune`")
    vosk.SetLogLevel(-1)
    paths = sorted((DEMO / "recordings").rglob("*.flac"))[::40]
    recordings = [soundfile.read(path, dtype="int16") for path in paths]

    def words(folder, slower=1):
        model, heard = vosk.Model(str(folder)), []
        for samples, rate in recordings:
            recognizer = vosk.KaldiRecognizer(model, rate // slower)
            recognizer.SetWords(True)
            recognizer.AcceptWaveform(np.ascontiguousarray(samples[::slower]).tobytes())
            heard += json.loads(recognizer.FinalResult()).get("result", [])
        assert heard
        return heard

    return words


def written(root, path):
    """The folder of the packed model."""
    put(root / "packed" / path, find_base_model(root, path).packed(root))
    return root / "packed" / path


@pytest.mark.parametrize("path", [CHAIN, ONLINE])
def test_vosk_hears_the_same_with_a_packed_kaldi_model(root, hear, path):
    """With no dither and the same search, even the confidences are equal."""
    config = f"\ufeff{MFCC}--dither=0\r\n--subtract-mean=false # not for decoders\r\n"
    put(root, {"conf/mfcc_hires.conf": config, f"{ONLINE}/conf/mfcc.conf": config})
    append(root / "vosk/conf/mfcc.conf", "--dither=0\n")
    search = "--max-active=7000\n--lattice-beam=6\n"
    silence = "--endpoint.silence-phones=1:2:3\n" if path == ONLINE else ""
    append(root / "vosk/conf/model.conf", search + silence)
    packed = written(root, path)
    assert hear(packed) == hear(root / "vosk")
    again = find_base_model(root, str(packed))
    assert again.tree
    assert bool(again.denominator) == (path == CHAIN)


def test_vosk_upsamples_for_a_packed_model_that_lists_no_silence(root, hear):
    put(root, {f"{CHAIN}/graph_a/phones/silence.csl": None})
    assert find_base_model(root, CHAIN).silence_phones == ()
    hear(written(root, CHAIN), slower=4)


def test_vosk_applies_the_online_cmvn_of_a_packed_model(root, hear):
    append(root / "conf/mfcc_hires.conf", "--dither=0\n")
    plain = hear(written(root, CHAIN))
    put(root, ONLINE_CMVN | {"conf/online_cmvn.conf": "--cmn-window=600\n"})
    put(root, {f"{CHAIN}/cmvn_opts": "--config=/old/s5/conf/online_cmvn.conf\n"})
    packed = written(root, CHAIN)
    assert (packed / "am/global_cmvn.stats").read_bytes() == STATS.read_bytes()
    assert hear(packed) != plain
