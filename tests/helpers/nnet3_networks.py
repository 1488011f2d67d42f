"""Configs for `nnet3-init`, with the nodes that Kaldi's layers of each kind are made of."""

DIM = 4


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
