"""Configs for `nnet3-init`, with the nodes that Kaldi's layers of each kind are made of."""

from pathlib import Path

DIM = 4
EVERY_COMPONENT = Path(__file__).with_name("every_component.raw")
"""What `nnet3-init` makes of `every_component()`, for tests without Kaldi."""


def layer(name, source, kind="NoOpComponent", settings=f"dim={DIM}"):
    return (
        f"component name={name} type={kind} {settings}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def affine(name, source, inputs=DIM, outputs=DIM):
    dims = f"input-dim={inputs} output-dim={outputs}"
    return layer(name, source, "NaturalGradientAffineComponent", dims)


def spliced(name, source, *offsets):
    parts = ", ".join(f"Offset({source}, {offset})" for offset in offsets)
    return affine(name, f"Append({parts})", DIM * len(offsets))


def factored(name, source, offsets):
    dims = f"input-dim={DIM} output-dim={DIM}"
    return layer(name, source, "TdnnComponent", f"{dims} time-offsets={offsets} use-bias=false")


def lstm(name, source, delay):
    state = f"IfDefined(Offset({name}, {delay}))"
    return (
        affine(f"{name}.w", f"Append({source}, {state})", 2 * DIM, 5 * DIM)
        + layer(f"{name}.cell", f"{name}.w", "LstmNonlinearityComponent", f"cell-dim={DIM}")
        + f"dim-range-node name={name}.m input-node={name}.cell dim-offset={DIM} dim={DIM}\n"
        + layer(name, f"{name}.m", "BackpropTruncationComponent")
    )


def convolution(name, source, offsets, required):
    shape = f"num-filters-in=1 num-filters-out=1 height-in={DIM} height-out={DIM} height-offsets=0"
    times = f"time-offsets={offsets} required-time-offsets={required}"
    return layer(name, source, "TimeHeightConvolutionComponent", f"{shape} {times}")


def attention(name, source, stride, left, right):
    settings = (
        f"num-heads=1 key-dim=1 value-dim={DIM} time-stride={stride} num-left-inputs=3 "
        f"num-right-inputs=2 num-left-inputs-required={left} num-right-inputs-required={right} "
        "output-context=false"
    )
    inputs = affine(f"{name}.w", source, DIM, DIM + 8)
    return inputs + layer(name, f"{name}.w", "RestrictedAttentionComponent", settings)


def pooling(name, source, left, step, period, right):
    sums = f"input-dim={DIM} input-period={step} output-period={period} include-variance=false"
    means = (
        f"input-dim={DIM + 1} input-period={period} left-context={left} right-context={right} "
        "output-stddevs=false"
    )
    return (
        layer(f"{name}.sums", source, "StatisticsExtractionComponent", sums)
        + layer(f"{name}.means", f"{name}.sums", "StatisticsPoolingComponent", means)
        + layer(name, f"Round({name}.means, {period})")
    )


def network(body, *, dim=13, ivector_dim=0, pdfs=160, is_chain=False, delay=0):
    """`body` leads from the node `first` to the node `last`."""
    text = f"input-node name=input dim={dim}\n"
    source = "input"
    if ivector_dim:
        text += f"input-node name=ivector dim={ivector_dim}\n"
        source = "Append(input, ReplaceIndex(ivector, t, 0))"
    text += affine("first", source, dim + ivector_dim) + body + affine("top", "last", DIM, pdfs)
    text += layer("logs", "top", "LogSoftmaxComponent", f"dim={pdfs}")
    if is_chain:
        return text + "output-node name=output input=top\noutput-node name=output-xent input=logs\n"
    return text + f"output-node name=output input=Offset(logs, {delay})\n"


def write_network(kaldi, path, config, model=None):
    """A raw network or, given the file of a transition model, a whole model."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rest = f"- | nnet3-am-init {model} - {path}" if model else path
    kaldi(f"nnet3-init - {rest}", input=config.encode())
    return path


def columns(name, source, offset, dim=DIM):
    return f"dim-range-node name={name} input-node={source} dim-offset={offset} dim={dim}\n"


def cell(name, source, kind, settings, inputs, delay, *extra):
    """A recurrent cell, whose output and state are each DIM wide. Self-repair is random."""
    state = f"IfDefined(Offset({name}.state, {delay}))"
    parts = ", ".join([f"{name}.gates", state, *(each.format(name=name) for each in extra)])
    truncation = (
        f"dim={2 * DIM} scale=0.9 clipping-threshold=0.5 zeroing-threshold=0.4 "
        f"zeroing-interval=5 recurrence-interval={abs(delay)}"
    )
    halves = (0, DIM) if kind == "Lstm" else (DIM, 0)
    return (
        affine(
            f"{name}.w", f"Append({source}, IfDefined(Offset({name}, {delay})))", 2 * DIM, inputs
        )
        + layer(f"{name}.gates", f"{name}.w", "SigmoidComponent", f"dim={inputs}")
        + layer(
            f"{name}.cell",
            f"Append({parts})",
            f"{kind}NonlinearityComponent",
            f"cell-dim={DIM} self-repair-scale=0 {settings}",
        )
        + layer(f"{name}.cut", f"{name}.cell", "BackpropTruncationComponent", truncation)
        + columns(f"{name}.state", f"{name}.cut", halves[0])
        + columns(name, f"{name}.cut", halves[1])
    )


def widened(name, source, dim):
    """In a preconditioner, rounding decides the directions that the rows do not span."""
    matrix = f"input-dim={DIM} output-dim={dim} rank-out=3 param-stddev=1"
    return layer(f"{name}.w", source, "NaturalGradientAffineComponent", matrix) + layer(
        name, f"{name}.w", "TanhComponent", f"dim={dim}"
    )


def _simple(kind, settings=f"dim={DIM}"):
    return lambda name, source: layer(name, source, f"{kind}Component", settings)


def _widened(kind, settings, inputs, outputs):
    return lambda name, source: (
        widened(f"{name}.in", source, inputs)
        + layer(f"{name}.it", f"{name}.in", f"{kind}Component", settings)
        + affine(name, f"{name}.it", outputs, DIM)
    )


def _described(descriptor):
    return lambda name, source: (
        affine(f"{name}.other", source)
        + layer(name, descriptor.format(a=source, b=f"{name}.other"))
    )


def _masked_lstm(settings):
    return lambda name, source: (
        layer(f"{name}.mask", f"{name}.mask", "DropoutMaskComponent", f"output-dim=3 {settings}")
        + cell(name, source, "Lstm", "use-dropout=true", 4 * DIM, -2, "{name}.mask")
    )


def _pooled(sums, means, period, dim):
    return lambda name, source: (
        layer(f"{name}.sums", source, "StatisticsExtractionComponent", f"input-dim={DIM} {sums}")
        + layer(f"{name}.means", f"{name}.sums", "StatisticsPoolingComponent", means)
        + affine(name, f"Append({source}, Round({name}.means, {period}))", DIM + dim)
    )


SQUARE = f"input-dim={DIM} output-dim={DIM}"
_FILTERS = "num-filters-in=2 num-filters-out=3 height-in=6 rank-in=2 rank-out=2"
_HEADS = "num-heads=2 key-dim=2 value-dim=3 num-left-inputs=2 num-right-inputs=1"

# Each leads from the node `source` to the node `name`, and both are DIM wide.
PARTS = {
    **{kind: _simple(kind) for kind in ("Sigmoid", "Tanh", "RectifiedLinear")},
    **{kind: _simple(kind) for kind in ("Softmax", "LogSoftmax", "BatchNorm", "Normalize")},
    "NoOp": _simple("NoOp", f"dim={DIM} backprop-scale=0.5"),
    "BatchNorm in blocks": _simple("BatchNorm", f"dim={DIM} block-dim=2 target-rms=0.3"),
    "Normalize in blocks": _widened(
        "Normalize", "dim=6 block-dim=3 target-rms=2 add-log-stddev=true", 6, 8
    ),
    "ElementwiseProduct": _widened("ElementwiseProduct", "input-dim=9 output-dim=3", 9, 3),
    "SumBlock": _widened("SumBlock", "input-dim=9 output-dim=3 scale=0.4", 9, 3),
    "Permute": _simple("Permute", "column-map=2,0,3,1"),
    "FixedAffine": _simple("FixedAffine", SQUARE),
    "FixedScale": _simple("FixedScale"),
    "FixedBias": _simple("FixedBias"),
    "Affine": _simple("Affine", f"{SQUARE} l2-regularize=0.1 max-change=0.02"),
    "Linear": _simple("Linear", f"{SQUARE} learning-rate-factor=0.3 alpha=2 update-period=3"),
    "PerElementScale": _simple("PerElementScale", f"dim={DIM} param-stddev=0.3"),
    "NaturalGradientPerElementScale": _simple(
        "NaturalGradientPerElementScale", f"dim={DIM} param-stddev=0.3 rank=2"
    ),
    "PerElementOffset": _widened("PerElementOffset", "dim=6 block-dim=3 param-stddev=1", 6, 6),
    "ScaleAndOffset": _widened("ScaleAndOffset", "dim=6 block-dim=3 rank=2", 6, 6),
    "Dropout": _simple("Dropout", f"dim={DIM} dropout-proportion=0"),
    "GeneralDropout": _simple("GeneralDropout", f"dim={DIM} dropout-proportion=0"),
    "SpecAugmentTimeMask": _simple("SpecAugmentTimeMask", f"dim={DIM} zeroed-proportion=0"),
    "Tdnn": _simple("Tdnn", f"{SQUARE} time-offsets=-3,0,1 l2-regularize=0.05"),
    "Tdnn, plain": _simple("Tdnn", f"{SQUARE} time-offsets=0,2 use-natural-gradient=false"),
    "Tdnn with gaps": lambda name, source: (
        widened(f"{name}.wide", source, 9)
        + layer(
            f"{name}.narrow",
            f"{name}.wide",
            "TdnnComponent",
            f"input-dim=9 output-dim={DIM} time-offsets=-1,0 use-bias=false",
        )
        + factored(name, f"{name}.narrow", "0,1")
    ),
    "TimeHeightConvolution": _widened(
        "TimeHeightConvolution",
        f"{_FILTERS} height-out=6 height-offsets=-1,0,1 time-offsets=-1,0,2 "
        "required-time-offsets=0 l2-regularize=0.05",
        12,
        18,
    ),
    "TimeHeightConvolution with holes": _widened(
        "TimeHeightConvolution",
        f"{_FILTERS} height-out=3 height-subsample-out=2 offsets=-2,1;0,-1;0,0;1,2",
        12,
        9,
    ),
    "RestrictedAttention": _widened(
        "RestrictedAttention",
        f"{_HEADS} time-stride=2 num-left-inputs-required=1 num-right-inputs-required=0",
        22,
        14,
    ),
    "RestrictedAttention without weights": _widened(
        "RestrictedAttention", f"{_HEADS} output-context=false key-scale=0.9", 22, 6
    ),
    "StatisticsPooling": _pooled(
        "input-period=1 output-period=3",
        "input-dim=9 input-period=3 left-context=6 right-context=9 output-stddevs=true "
        "num-log-count-features=2",
        3,
        10,
    ),
    "StatisticsPooling of means": _pooled(
        "input-period=3 output-period=6 include-variance=false",
        "input-dim=5 input-period=6 left-context=12 right-context=6 output-stddevs=false",
        6,
        DIM,
    ),
    "Lstm": lambda name, source: cell(name, source, "Lstm", "l2-regularize=0.1", 4 * DIM, -1),
    "Lstm, backwards": lambda name, source: cell(name, source, "Lstm", "", 4 * DIM, 3),
    "DropoutMask": _masked_lstm("dropout-proportion=0"),
    "DropoutMask, continuous": _masked_lstm("dropout-proportion=0 continuous=true"),
    "Gru": lambda name, source: cell(name, source, "Gru", "", 3 * DIM, -3),
    "Gru, projected and backwards": lambda name, source: (
        affine(f"{name}.s", f"{name}.state", DIM, 2)
        + cell(name, source, "Gru", "recurrent-dim=2", 10, 1, "IfDefined(Offset({name}.s, 1))")
    ),
    "OutputGru": lambda name, source: cell(name, source, "OutputGru", "", 2 * DIM, -2),
    "Sum and Scale": _described(
        "Sum(Scale(0.5, {a}), Offset({b}, 2), Scale(0.5, Offset({a}, -1)))"
    ),
    "Const": _described(f"Sum({{a}}, Const(1.5, {DIM}))"),
    "IfDefined": _described("Sum({a}, IfDefined(Offset({b}, -7)))"),
    "Failover": _described("Failover(Offset({b}, 5), {a})"),
    "Failover in a recurrence": lambda name, source: (
        affine(f"{name}.w", f"Append({source}, Failover(Offset({name}, -2), {source}))", 2 * DIM)
        + layer(name, f"{name}.w", "TanhComponent")
    ),
    "Switch": _described("Switch({a}, Offset({b}, -1))"),
    "Round": _described("Sum({a}, Round({b}, 4))"),
    "ReplaceIndex": _described("Sum(ReplaceIndex({a}, x, 0), IfDefined(ReplaceIndex({b}, t, 1)))"),
}


def chain_of(kinds, **settings):
    """A network of these PARTS, one after another."""
    names = ["first", *(f"part{number}" for number in range(1, len(kinds))), "last"]
    body = (PARTS[kind](names[n + 1], names[n]) for n, kind in enumerate(kinds))
    return network("".join(body), **settings)


def every_component():
    """All PARTS side by side, so that none hides another's derivative."""
    names = [f"part{number}" for number in range(len(PARTS))]
    body = "".join(part(name, "first") for name, part in zip(names, PARTS.values(), strict=True))
    body += affine("last", f"Append({', '.join(names)})", DIM * len(names))
    return network(body, dim=3, ivector_dim=2, pdfs=5)
