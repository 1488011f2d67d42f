"""Kaldi's `mfcc.conf` and `fbank.conf`: their flags, with Kaldi's defaults and limits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from egsmith.arrays import Floats
from egsmith.errors import OptionError, located
from egsmith.experiment.flags import name_and_value
from egsmith.io.text import read_flags
from egsmith.options import Options, borrowed, option

Kind: TypeAlias = Literal["mfcc", "fbank"]
Window: TypeAlias = Literal["povey", "hamming", "hanning", "rectangular", "sine", "blackman"]

# The flags that give a config's kind away.
_OWN_FLAGS = {
    "pitch": "min-f0 max-f0 soft-min-f0 penalty-factor lowpass-cutoff resample-frequency "
    "delta-pitch nccf-ballast nccf-ballast-online simulate-first-pass-online frames-per-chunk "
    "max-frames-latency pitch-scale pov-scale add-pov-feature add-raw-log-pitch "
    "normalization-left-context normalization-right-context",
    "plp": "lpc-order compress-factor cepstral-scale",
    "mfcc": "num-ceps cepstral-lifter",
    "fbank": "use-log-fbank use-power",
}
_LACKED_KINDS = {"pitch": "pitch", "plp": "PLP", "spectrogram": "spectrogram"}
_WITHOUT_EFFECT = {"debug-mel", "max-feature-vectors", "output-format", "print-args", "verbose"}
_WITHOUT_EFFECT |= {"vtln-high", "vtln-low", "write-utt2dur"}
# Flags of `compute-mfcc-feats` that no decoder has, with the values at which they do nothing.
_OFFLINE_ONLY = {
    "channel": ("-1",),
    "min-duration": ("0", "0.0"),
    "subtract-mean": ("false", "f", "0"),
    "utt2spk": ("",),
    "vtln-map": ("",),
    "vtln-warp": ("1", "1.0"),
}


@dataclass(frozen=True, kw_only=True)
class MelOptions(Options):
    """What MFCCs and filterbank features have in common."""

    sample_frequency: int = option(16000, "The model's rate in Hz.", at_least=1000, at_most=768000)
    frame_length: float = option(25.0, "Milliseconds in a frame.", above=0, at_most=1000)
    frame_shift: float = option(10.0, "Milliseconds between frames.", above=0, at_most=1000)
    snip_edges: bool = option(True, "Keep only frames that lie within the audio.")
    dither: float = option(1.0, "Deviation of the added noise.", at_least=0, at_most=32768)
    remove_dc_offset: bool = option(True, "Subtract each frame's mean.")
    preemphasis_coefficient: float = option(0.97, "Of the high-pass filter.", at_least=0, at_most=1)
    window_type: Window = option("povey", "The window on each frame.")
    blackman_coeff: float = option(0.42, "The Blackman window's constant.", at_least=0, at_most=1)
    round_to_power_of_two: bool = option(True, "Pad each frame to a power of two for the FFT.")
    num_mel_bins: int = option(23, "Triangular filters.", at_least=3, at_most=4096)
    low_freq: float = option(20.0, "Where the first filter starts, in Hz.", at_least=0)
    high_freq: float = option(0.0, "Where the last ends; 0 or less counts from half the rate.")
    use_energy: bool = option(False, "Give each frame's log energy too.")
    energy_floor: float = option(0.0, "The least energy.", at_most=1e30)
    raw_energy: bool = option(True, "Take the energy before preemphasis and the window.")
    htk_compat: bool = option(False, "Put the energy or C0 last.")
    allow_downsample: bool = option(False, "Whether Kaldi takes audio of a higher rate.")
    allow_upsample: bool = option(False, "Whether Kaldi and Vosk take audio of a lower rate.")

    def __post_init__(self) -> None:
        """Kaldi's own limits, past which kaldi-native-fbank may end the process."""
        super().__post_init__()
        if self.shift_samples < 1:
            raise OptionError(f"frame-shift of {self.frame_shift:g} ms is less than a sample")
        if self.length_samples < 2:
            raise OptionError(f"frame-length of {self.frame_length:g} ms is less than two samples")
        if self.length_samples % 2 and not self.round_to_power_of_two:
            raise OptionError(
                f"frame-length gives {self.length_samples} samples, but without "
                "round-to-power-of-two it must give an even number"
            )
        self._check_filters()

    @property
    def length_samples(self) -> int:
        return self._samples_in(self.frame_length)

    @property
    def shift_samples(self) -> int:
        return self._samples_in(self.frame_shift)

    def _samples_in(self, milliseconds: float) -> int:
        # Kaldi holds the option in single precision, and rounds down.
        return int(self.sample_frequency * 0.001 * float(np.float32(milliseconds)))

    def _check_filters(self) -> None:
        nyquist = self.sample_frequency / 2
        high = self.high_freq if self.high_freq > 0 else nyquist + self.high_freq
        if not self.low_freq < high <= nyquist:
            raise OptionError(
                f"low-freq and high-freq give {self.low_freq:g} to {high:g} Hz, which is no range "
                f"within the {nyquist:g} Hz that the sample-frequency allows"
            )
        size = self.length_samples
        if self.round_to_power_of_two:
            size = 1 << (size - 1).bit_length()
        points = _mel(np.arange(size // 2) * self.sample_frequency / size)
        edges = np.linspace(_mel(self.low_freq), _mel(high), self.num_mel_bins + 2)
        rounding = 1e-3
        firsts = np.searchsorted(points, edges[:-2] + rounding)
        if (np.searchsorted(points, edges[2:] - rounding) <= firsts).any():
            raise OptionError(
                f"num-mel-bins of {self.num_mel_bins} is too many for an FFT of {size} points from "
                f"{self.low_freq:g} to {high:g} Hz: a filter would be empty"
            )


def _mel(hertz: float | Floats) -> Floats:
    return np.asarray(1127 * np.log1p(hertz / 700))


@dataclass(frozen=True, kw_only=True)
class MfccOptions(MelOptions):
    use_energy: bool = borrowed(MelOptions, "use_energy", True)
    num_ceps: int = option(13, "Cepstra, counting C0 or the energy in its place.", at_least=1)
    cepstral_lifter: float = option(
        22.0, "Scales the cepstra; 0 does not.", at_least=0, at_most=1e6
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_ceps > self.num_mel_bins:
            raise OptionError(
                f"num-ceps of {self.num_ceps} is more than num-mel-bins of {self.num_mel_bins}"
            )


@dataclass(frozen=True, kw_only=True)
class FbankOptions(MelOptions):
    use_log_fbank: bool = option(True, "Give logarithms.")
    use_power: bool = option(True, "Filter the power spectrum, and not the magnitudes.")


def read_feature_options(config: Path, kind: Kind | None, root: Path) -> MfccOptions | FbankOptions:
    """Without a `kind`, the flags decide it, then the file's name, and otherwise it is MFCC."""
    flags = dict(name_and_value(flag) for _, flag in read_flags(config, root))
    by_flags = [each for each, own in _OWN_FLAGS.items() if flags.keys() & own.split()]
    by_name = [each for each in ("fbank", "mfcc", *_LACKED_KINDS) if each in config.name.lower()]
    found = [*by_flags, *([kind] if kind else by_name), "mfcc"][0]
    with located(str(config)):
        if found in _LACKED_KINDS:
            raise OptionError(
                f"is for {_LACKED_KINDS[found]} features, but egsmith computes only MFCC and "
                "filterbank features"
            )
        for name, idle_values in _OFFLINE_ONLY.items():
            if (value := flags.pop(name, idle_values[0])).lower() not in idle_values:
                raise OptionError(f"--{name}={value} is not supported, as no decoder applies it")
        options = MfccOptions if (kind or found) == "mfcc" else FbankOptions
        return options.from_mapping({n: v for n, v in flags.items() if n not in _WITHOUT_EFFECT})
