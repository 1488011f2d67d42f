"""From samples to MFCCs or filterbank features, as a Kaldi decoder computes them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from egsmith.arrays import Float32s
from egsmith.audio.feature_options import FbankOptions, Kind, MfccOptions, read_feature_options
from egsmith.audio.framing import dithered, frame_views
from egsmith.audio.resampling import DECODER_CUTOFF, resample
from egsmith.audio.samples import Samples
from egsmith.errors import UnusableUtteranceError

_BLOCK_FRAMES = 128


@dataclass(frozen=True)
class FrontEnd:
    """Audio of any rate is resampled, whether or not the options allow Kaldi to."""

    options: MfccOptions | FbankOptions
    cutoff: float = DECODER_CUTOFF
    """Of the resampler. `OFFLINE_CUTOFF` gives the features of `compute-mfcc-feats`."""

    @classmethod
    def read(cls, config: Path, kind: Kind | None = None, root: Path = Path()) -> Self:
        """From a file such as `mfcc.conf`. Without a `kind`, its flags or its name tell which."""
        return cls(read_feature_options(config, kind, root))

    @property
    def dim(self) -> int:
        if isinstance(self.options, MfccOptions):
            return self.options.num_ceps
        return self.options.num_mel_bins + self.options.use_energy

    @property
    def rate(self) -> int:
        """In Hz."""
        return self.options.sample_frequency

    @property
    def frame_shift(self) -> float:
        """In seconds."""
        return self.options.shift_samples / self.rate

    def compute(self, samples: Samples, key: int) -> Float32s:
        """Features of frames x `dim`. `key`, from `derive_key`, fixes the dither."""
        options = self.options
        values = resample(samples.values, samples.rate, self.rate, self.cutoff)
        frames = frame_views(
            values, options.length_samples, options.shift_samples, options.snip_edges
        )
        if not len(frames):
            milliseconds = 1000 * len(samples.values) / samples.rate
            raise UnusableUtteranceError(
                f"has {milliseconds:.3g} ms of audio, which is too little for a frame",
                "too short for a frame",
            )
        features = np.empty((len(frames), self.dim), np.float32)
        extractor = self._extractor()
        for first in range(0, len(frames), _BLOCK_FRAMES):
            block = dithered(frames[first : first + _BLOCK_FRAMES], options.dither, key, first)
            # It takes the samples one by one, which is quicker from a memoryview than an array.
            extractor.accept_waveform(self.rate, block.ravel().data)
            end = first + len(block)
            features[first:end] = list(map(extractor.get_frame, range(first, end)))
            extractor.pop(len(block))
        return features

    def _extractor(self) -> Any:
        """One of kaldi-native-fbank's, for dithered frames that are laid end to end."""
        import kaldi_native_fbank as knf

        options = self.options
        # The half sample keeps it from rounding down to one too few.
        milliseconds = 1000 * (options.length_samples + 0.5) / self.rate
        shared = {
            "frame_opts": knf.FrameExtractionOptions(
                samp_freq=self.rate,
                frame_shift_ms=milliseconds,
                frame_length_ms=milliseconds,
                snip_edges=True,
                dither=0.0,
                remove_dc_offset=options.remove_dc_offset,
                preemph_coeff=options.preemphasis_coefficient,
                window_type=options.window_type,
                blackman_coeff=options.blackman_coeff,
                round_to_power_of_two=options.round_to_power_of_two,
            ),
            "mel_opts": knf.MelBanksOptions(
                num_bins=options.num_mel_bins,
                low_freq=options.low_freq,
                high_freq=options.high_freq,
            ),
            "use_energy": options.use_energy,
            "energy_floor": options.energy_floor,
            "raw_energy": options.raw_energy,
            "htk_compat": options.htk_compat,
        }
        if isinstance(options, MfccOptions):
            lifter = options.cepstral_lifter
            return knf.OnlineMfcc(
                knf.MfccOptions(**shared, num_ceps=options.num_ceps, cepstral_lifter=lifter)
            )
        return knf.OnlineFbank(
            knf.FbankOptions(
                **shared, use_log_fbank=options.use_log_fbank, use_power=options.use_power
            )
        )
