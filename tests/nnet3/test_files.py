"""Reading and writing nnet3 files, against Kaldi's."""

import json
import re

import numpy as np
import pytest

from egsmith import DataError, read_object
from egsmith.io.writer import Writer
from egsmith.nnet3.components.base import COMPONENT_TYPES
from egsmith.nnet3.context import find_context
from egsmith.nnet3.files import NNET3_FILE
from egsmith.nnet3.plan import make_plan
from nnet3_networks import EVERY_COMPONENT, SQUARE, every_component, layer
from support import DEMO, assert_survives_damage, egsmith, reference_data

TDNNF = DEMO / "exp/tdnnf/0.mdl"
_BOX = "input-x-dim=2 input-y-dim=2 input-z-dim=1"
STORED_ONLY = {
    "Pnorm": "input-dim=4 output-dim=2",
    "Distribute": "input-dim=4 output-dim=2",
    "SumGroup": "sizes=1,3",
    "ClipGradient": "dim=4 clipping-threshold=3 self-repair-scale=0.5",
    "BlockAffine": f"{SQUARE} num-blocks=2",
    "RepeatedAffine": f"{SQUARE} num-repeats=2",
    "NaturalGradientRepeatedAffine": f"{SQUARE} num-repeats=2",
    "Constant": "output-dim=4 output-stddev=1",
    "ConstantFunction": f"{SQUARE} is-updatable=false",
    "Convolution": f"{_BOX} filt-x-dim=1 filt-y-dim=2 filt-x-step=1 filt-y-step=1 num-filters=3 "
    "input-vectorization-order=zyx",
    "Maxpooling": f"{_BOX} pool-x-size=2 pool-y-size=1 pool-z-size=1 pool-x-step=1 pool-y-step=1 "
    "pool-z-step=1",
    "Composite": "num-components=2 component1='type=TanhComponent dim=4' "
    f"component2='type=AffineComponent {SQUARE}'",
}
WITH_FLAGS = {
    "GeneralDropout": "dim=4 specaugment-max-proportion=0.2 specaugment-max-regions=2",
    "RectifiedLinear": "dim=4 block-dim=2 self-repair-scale=0.01 self-repair-lower-threshold=0.1 "
    "self-repair-upper-threshold=0.9",
    "NaturalGradientAffine": f"{SQUARE} orthonormal-constraint=2",
}


@pytest.fixture(scope="module")
def every_type(kaldi, tmp_path_factory):
    """A folder with Kaldi's `raw`, `mdl` and, in test mode, `test`; and each as text."""
    folder = tmp_path_factory.mktemp("every-type")
    others = (
        layer(f"other{number}", "first", f"{kind}Component", settings)
        for number, (kind, settings) in enumerate([*STORED_ONLY.items(), *WITH_FLAGS.items()])
    )
    (folder / "config").write_text(every_component() + "".join(others))
    (folder / "priors").write_text("[ 1 2 3 4 5 ]")
    kaldi(
        f"nnet3-init config raw && nnet3-am-init {DEMO}/exp/chain/0.trans_mdl raw mdl && "
        "nnet3-copy --binary=false raw raw.txt && nnet3-am-copy --binary=false mdl mdl.txt",
        cwd=folder,
    )
    return folder


@pytest.mark.parametrize("name", ["raw", "mdl"])
def test_every_type_is_written_as_kaldi_does(kaldi, every_type, tmp_path, name):
    data, text = (every_type / name).read_bytes(), (every_type / f"{name}.txt").read_bytes()
    model = NNET3_FILE.decode(data)
    assert {each.name for each in model.network.components.values()} == COMPONENT_TYPES.keys()
    assert NNET3_FILE.encode(model, binary=True) == data
    assert NNET3_FILE.encode(model, binary=False).split() == text.split()
    from_text = NNET3_FILE.encode(NNET3_FILE.decode(text), binary=True)
    program = "nnet3-am-copy" if name == "mdl" else "nnet3-copy"
    assert kaldi(f"{program} --binary=false - -", input=from_text).stdout.split() == text.split()


def test_inspect_has_the_sizes_of_nnet3_info(kaldi, every_type):
    info = kaldi(f"nnet3-info {every_type}/raw").stdout.decode()
    summary = json.loads(egsmith("inspect", every_type / "mdl", "--json").stdout)
    assert f"num-parameters: {summary['parameters']}\n" in info
    assert len(summary["layers"]) == info.count("\ncomponent name=")
    for each in summary["layers"]:
        assert f"\ncomponent name={each['name']} type={each['type']}" in info
        node = re.search(f"component-node name={each['name']} .*", info)[0]
        assert node.endswith(f"input-dim={each['input']} output-dim={each['output']}")


def test_inspect_lists_the_layers():
    printed = egsmith("inspect", TDNNF).stdout.decode()
    assert "1  tdnn1.affine, NaturalGradientAffineComponent, 39 to 64, 2,560 parameters" in printed
    assert "2  tdnn1.relu, RectifiedLinearComponent, 64 to 64\n" in printed


def test_trained_files_keep_their_bytes():
    paths = [*reference_data("nnet3").glob("*/*.mdl"), *reference_data("nnet3").glob("*/*.raw")]
    assert len(paths) > 7
    for path in (*paths, reference_data("published") / "model/am/final.mdl"):
        assert NNET3_FILE.encode(read_object(path, NNET3_FILE), binary=True) == path.read_bytes()


def test_the_stored_network_of_the_tests_is_current(kaldi):
    made = NNET3_FILE.decode(kaldi("nnet3-init - -", input=every_component().encode()).stdout)
    assert made.network.lines == read_object(EVERY_COMPONENT, NNET3_FILE).network.lines


def raw_file(component, *, nodes="", binary=False):
    """A network of one component of dimension 2."""
    writer = Writer(binary=binary).raw(b"\0B" * binary).token("<Nnet3>")
    writer.raw(
        f"\ninput-node name=input dim=2\ncomponent-node name=c component=c input=input\n{nodes}"
        "output-node name=output input=c objective=linear\n\n".encode()
    )
    writer.token("<NumComponents>").int32(1).newline().token("<ComponentName>").token("c")
    return bytes(writer.raw(component).newline().token("</Nnet3>").data)


_AFFINE = "<LearningRate> 0.1 <LinearParams> [ 1 2\n 3 4 ] <BiasParams> [ 5 6 ]"
_STATISTICS = "<ValueAvg> [ ] <DerivAvg> [ ] <Count> 0"
OLD_FORMS = [
    f"<AffineComponent> {_AFFINE} <IsGradient> F </AffineComponent>",
    f"<NaturalGradientAffineComponent> {_AFFINE} <RankIn> 1 <RankOut> 1 <UpdatePeriod> 4 "
    "<NumSamplesHistory> 2000 <Alpha> 4 <MaxChangePerSample> 0.075 <IsGradient> F <UpdateCount> 3 "
    "<ActiveScalingCount> 2 <MaxChangeScaleStats> 1 <NaturalGradientAffineComponent>",
    f"<NormalizeComponent> <Dim> 2 {_STATISTICS} </NormalizeComponent>",
    f"<NoOpComponent> <Dim> 2 {_STATISTICS} <NumDimsSelfRepaired> 0 </NoOpComponent>",
    f"<TanhComponent> <Dim> 2 {_STATISTICS} </TanhComponent>",
    "<DropoutComponent> <Dim> 2 <DropoutProportion> 0.5 </DropoutComponent>",
    "<SpecAugmentTimeMaskComponent> <Dim> 2 <ZeroedProportion> 0.2 <TimeMaskMaxFrames> 9 "
    "<TestMode> </SpecAugmentTimeMaskComponent>",
    "<PerElementOffsetComponent> <LearningRate> 1 <Offsets> [ 1 2 ] </PerElementOffsetComponent>",
    f"<TdnnComponent> {_AFFINE.replace('<Lin', '<TimeOffsets> [ 0 ] <Lin')} "
    "<OrthonormalConstraint> 0 <UseNaturalGradient> T <NumSamplesHistory> 2000 <Alpha> 4 "
    "<RankInOut> 1 1 </TdnnComponent>",
    "<AffineComponent> <LearningRateFactor> 1 <MaxChange> 0 "
    f"{_AFFINE} <OrthonormalConstraint> 0 </AffineComponent>",
]


@pytest.mark.parametrize("form", OLD_FORMS, ids=lambda form: form.split()[0])
def test_old_and_optional_fields_stay_as_they_were(kaldi, form):
    text = raw_file(f"{form} ".encode())
    data = NNET3_FILE.encode(NNET3_FILE.decode(text), binary=True)
    assert NNET3_FILE.encode(NNET3_FILE.decode(data), binary=False).split() == text.split()
    ours, theirs = (kaldi("nnet3-copy --binary=false - -", input=each) for each in (data, text))
    assert ours.stdout == theirs.stdout


def test_double_precision_stays():
    writer = Writer().token("<PerElementScaleComponent>").token("<LearningRate>").float64(0.1)
    writer.token("<Params>").token("DV").int32(2).raw(np.array([0.1, 0.2]).tobytes())
    data = raw_file(writer.token("</PerElementScaleComponent>").data, binary=True)
    assert NNET3_FILE.encode(NNET3_FILE.decode(data), binary=True) == data


def test_an_unknown_type_is_kept_but_not_converted():
    data = raw_file(b"<NovelComponent> <Dim> \4\2\0\0\0</NovelComponent> ", binary=True)
    model = NNET3_FILE.decode(data)
    assert NNET3_FILE.encode(model, binary=True) == data
    with pytest.raises(DataError, match="a NovelComponent cannot be converted"):
        NNET3_FILE.encode(model, binary=False)


def test_text_with_a_bom_and_crlf(tmp_path):
    text = NNET3_FILE.encode(read_object(TDNNF, NNET3_FILE), binary=False)
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert NNET3_FILE.encode(read_object(tmp_path / "saved", NNET3_FILE), binary=False) == text


_NO_OP = "<NoOpComponent> <Dim> {} </NoOpComponent> "


@pytest.mark.parametrize(
    ("dim", "nodes", "message"),
    [
        (3, "", "node c: gives 2 values to a component that takes 3"),
        (2**30, "", "component c: the dimension 1073741824 is not in 1 to 16777216"),
        (2, "input-node name=big dim=99999999999\n", "expected a node, but found 'input-node"),
        (2, "input-node name=c dim=2\n", "two nodes have one name"),
        (2, "output-node name=o input=Sum(c, Append(c, c))\n", "Sum mixes the dimensions 2 and 4"),
        (2, "output-node name=o input=Scale(nan, c)\n", "expected a node, but found 'output"),
        (2, "output-node name=o input=Const(1, 999999999)\n", "expected a node, but found 'output"),
        (2, "output-node name=o input=output\n", "a node reads the output 'output'"),
        (2, "output-node name=o input=d\n", "a node refers to 'd', which does not exist"),
        (2, "dim-range-node name=d input-node=c dim-offset=1 dim=2\n", "columns up to 3 of 2"),
    ],
)
def test_what_does_not_fit_is_refused(dim, nodes, message):
    with pytest.raises(DataError, match=message):
        NNET3_FILE.decode(raw_file(_NO_OP.format(dim).encode(), nodes=nodes))


def test_other_models_are_refused():
    with pytest.raises(DataError, match="is not an nnet3 model: <Nnet3> is expected, not '<Nnet>'"):
        read_object(DEMO / "exp/nnet2/final.mdl", NNET3_FILE)


def test_damage_is_a_data_error(every_type):
    def use(model):
        left, right = find_context(model.network)
        inputs = {"input": np.arange(-left, right + 3), "ivector": np.zeros(1, int)}
        make_plan(model.network, inputs, {"output": np.arange(3)})

    assert_survives_damage(NNET3_FILE, read_object(every_type / "raw", NNET3_FILE), use, rounds=60)
