"""An untrained TDNN-F chain model, with the layers of Kaldi's recipes."""

from collections.abc import Sequence

from .chain import GRAPHS, SUBSAMPLING
from .shell import SEED, run, write_lines

FOLDER = "exp/tdnnf"

_TRAINED = "max-change=0.75 l2-regularize=0.03"
_CONSTRAINED = "orthonormal-constraint=-1"


def initialize() -> None:
    """Write `exp/tdnnf/0.mdl`."""
    dim = int(run("feat-to-dim scp:data/train/feats.scp -"))
    pdfs = int(run(f"tree-info {GRAPHS}/tree").split()[1])
    lines = network_config(dim, pdfs, width=64, bottleneck=16, small=32, strides=(1, 0, 3))
    write_lines("tmp/tdnnf.config", lines)
    write_lines(f"{FOLDER}/frame_subsampling_factor", [SUBSAMPLING])
    run(
        f"nnet3-init --srand={SEED} tmp/tdnnf.config -",
        f"nnet3-am-init {GRAPHS}/0.trans_mdl - {FOLDER}/0.mdl",
    )


def network_config(
    dim: int,
    pdfs: int,
    *,
    width: int,
    bottleneck: int,
    small: int,
    strides: Sequence[int],
    ivector_dim: int = 0,
) -> list[str]:
    """Return the lines for `nnet3-init`. The context on each side is 1 plus the strides."""
    lines, last = [f"input-node name=input dim={dim}"], "input"

    def add(name: str, kind: str, settings: str, source: str = "") -> str:
        nonlocal last
        lines.append(f"component name={name} type={kind}Component {settings}")
        lines.append(f"component-node name={name} component={name} input={source or last}")
        return (last := name)

    def affine(name: str, inputs: int, outputs: int, settings: str = "", source: str = "") -> None:
        settings = f"input-dim={inputs} output-dim={outputs} {_TRAINED} {settings}"
        add(f"{name}.affine", "NaturalGradientAffine", settings, source)

    def narrow(name: str) -> str:
        settings = f"input-dim={width} output-dim={small} {_TRAINED} {_CONSTRAINED}"
        return add(name, "Linear", settings)

    def activate(name: str) -> None:
        add(f"{name}.relu", "RectifiedLinear", f"dim={width} self-repair-scale=1e-5")
        add(f"{name}.batchnorm", "BatchNorm", f"dim={width}")

    def drop(name: str) -> str:
        settings = f"dim={width} dropout-proportion=0.1 continuous=true"
        return add(f"{name}.dropout", "GeneralDropout", settings)

    add("normalize", "BatchNorm", f"dim={dim}")
    spliced = f"Offset({last}, -1), {last}, Offset({last}, 1)"
    if ivector_dim:
        lines.insert(0, f"input-node name=ivector dim={ivector_dim}")
        settings = f"dim={ivector_dim} target-rms=0.3"
        spliced += ", " + add("speaker", "BatchNorm", settings, "ReplaceIndex(ivector, t, 0)")
    affine("tdnn1", 3 * dim + ivector_dim, width, source=f"Append({spliced})")
    activate("tdnn1")
    bypass = drop("tdnn1")
    for number, stride in enumerate(strides, 2):
        name = f"tdnnf{number}"
        before, after = (f"{-stride},0", f"0,{stride}") if stride else ("0", "0")
        down = f"input-dim={width} output-dim={bottleneck} use-bias=false {_CONSTRAINED}"
        add(f"{name}.linear", "Tdnn", f"{down} time-offsets={before} {_TRAINED}")
        up = f"input-dim={bottleneck} output-dim={width}"
        add(f"{name}.affine", "Tdnn", f"{up} time-offsets={after} {_TRAINED}")
        activate(name)
        bypass = add(
            f"{name}.noop", "NoOp", f"dim={width}", f"Sum(Scale(0.66, {bypass}), {drop(name)})"
        )
    shared = narrow("prefinal-l")
    for output, name in (("output", "prefinal-chain"), ("output-xent", "prefinal-xent")):
        affine(name, small, width, source=shared)
        activate(name)
        narrow(f"{name}.linear")
        add(f"{name}.batchnorm2", "BatchNorm", f"dim={small}")
        factor = 5 if output == "output-xent" else 1
        affine(output, small, pdfs, f"param-stddev=0 bias-stddev=0 learning-rate-factor={factor}")
        if output == "output-xent":
            add(f"{output}.log-softmax", "LogSoftmax", f"dim={pdfs}")
        lines.append(f"output-node name={output} input={last}")
    return lines
