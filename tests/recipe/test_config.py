import pytest

from egsmith.cli.recipe import CONFIG
from egsmith.errors import OptionError
from egsmith.examples.discriminative.options import CombineOptions
from egsmith.products.frames.options import Frames
from experiments import load_config

CLEAN = """\
jobs: 3
max-skipped: 0.1
inputs:
  data: data/train
discriminative:
  criterion: smbr
  max-length: 512
  samples-per-iter: 400000
  test: true
  silence-phones: [1, 2, 3]
"""


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load_config([tmp_path / "c.yaml"])

    return from_text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", " \r\n\r\n"),
        ("jobs", "\ufeffjobs"),
        ("  ", "\t"),
        (": ", ":\t"),
        ("max-", "max_"),
        ("smbr", "sMBR"),
        ("400000", "4e5"),
        ("400000", "400_000"),
        ("400000", "400000.000"),
        ("400000", "4.000e5"),
        ("0.1", "0.100"),
        ("true", '"true"'),
        ("true", "Yes"),
        ("0.1", "10%"),
        ("[1, 2, 3]\n", "1:2:3"),
        ("jobs: 3", "jobs: 3.0\nseed: ~"),
        ("  data:", "  model: ~\n  data:"),
    ],
)
def test_spellings(load, old, new):
    config = load(CLEAN.replace(old, new))
    assert config == load(CLEAN)
    assert (config.jobs, config.discriminative.silence_phones) == (3, (1, 2, 3))


@pytest.mark.parametrize(
    ("text", "sizes"),
    [("150,110,100", (150, 110, 100)), ("50,100", (50, 100)), ("1:500", (1, 500))],
)
def test_lists_that_are_no_thousands(load, text, sizes):
    assert load(f"nnet3:\n  frames-per-eg: {text}").nnet3.frames_per_eg == sizes


def test_utf16(load):
    assert load(CLEAN, "utf-16") == load(CLEAN)


def test_home_directory(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = load("output-dir: ~/out\ninputs: {root: ~/, data: ~/d}\nframes:")
    paths = (config.output_dir, config.inputs.root, config.inputs.data)
    assert paths == (f"{tmp_path}/out", str(tmp_path), f"{tmp_path}/d")


def test_sections(load):
    for text, built in (("frames:", "egs"), ("frames: false\nnnet3: {}", "nnet3_egs")):
        assert [product.name for product in load(text).products] == [built]
    assert load("precondition:").frames == Frames()
    assert load("discriminative:").discriminative.combine == CombineOptions(
        max_length=512, batch_size=250, hard_max_length=2048
    )
    assert load("discriminative: {combine: false}").discriminative.combine is None


def test_the_resolved_config_loads_again(load):
    config = load(CLEAN + "  combine: false\nnnet3: {frames-per-eg: '40,25'}\nprecondition:")
    assert config.nnet3.frames_per_eg == (40, 25)
    assert CONFIG.from_mapping(config.to_mapping()) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("discriminative: {max-lenght: 5}", "discriminative: unknown key .* mean 'max-length'"),
        ("discrimnative:", "did you mean 'discriminative'"),
        ("frames:\ninputs: {alignment: x}", "inputs: unknown key .* mean 'alignments'"),
        ("discriminative: {criterion: mpe}", "one of smbr, mmi, mpfe, not 'mpe'"),
        ("discriminative: {max-length: 2.5}", "max-length must be a whole number, not '2.5'"),
        ("discriminative: {max-length: 1, max_length: 2}", "max-length is given twice"),
        ("frames:\njobs: 1\njobs: 2", "line 3: jobs is given twice"),
        ("frames: {samples-per-iter: 400.000}", "samples-per-iter: .* write 400000, or else 400$"),
        ("frames: {samples-per-iter: 400,000}", "samples-per-iter: in braces, a comma ends"),
        ("frames:\n  samples-per-iter: 400,000", "samples-per-iter must be a whole number"),
        ("frames: {samples-per-iter: 1.500}", "samples-per-iter must be a whole number"),
        ("nnet3:\n  frames-per-eg: 1,500", "frames-per-eg: .* write 1500, or else 1:500$"),
        ("nnet3:\n  frames-per-eg: 10,050", "frames-per-eg: 10,050 may have a thousands"),
        ("nnet3: {frames-per-eg: [150, 1.000]}", "frames-per-eg: 1.000 may have a thousands"),
        ("frames:\njobs: 0", "jobs must be at least 1, not 0"),
        ("frames:\nmax-skipped: 5", "max-skipped must be at most 1"),
        ("frames: {num-epochs: 2, num-samples: 7}", "num-epochs is 2.0 and num-samples is 7"),
        ("frames: {frequency-power: 0.5, frames-per-eg: 8}", "frames-per-eg is 8"),
        ("precondition: {alpha: 0}", "alpha must be above 0"),
        ("precondition: {alpha: nan}", "alpha must be a number"),
        ("frames: [", "line 1"),
        ("inputs:\n\troot: .\n  data: d", "line 2 is indented with a tab, but line 3 with spaces"),
        ("jobs:\xa02\nframes:", "line 1 has a no-break space"),
        ("frames: 7", "frames: expected keys with values"),
        ("", "expected keys with values"),
        ("jobs: 2", "nothing to build"),
    ],
)
def test_errors(load, text, message):
    with pytest.raises(OptionError, match=rf"c\.yaml: .*{message}"):
        load(text)
