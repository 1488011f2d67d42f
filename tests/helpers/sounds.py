"""Made-up audio, and files that hold it."""

import io

import numpy as np
import soundfile


def voice(rate, seconds=1.0, seed=0):
    """16-bit samples of a gliding buzz in noise, whose loudness changes, with a DC offset."""
    random = np.random.default_rng(seed)
    times = np.arange(round(rate * seconds)) / rate
    phase = 2 * np.pi * (random.uniform(90, 200) * times + 8 * np.sin(3 * times))
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    loudness = 3000 * (1.05 + np.sin(9 * times))
    return (loudness * (buzz + random.normal(0, 0.2, len(times))) + 50).astype(np.int16)


def encoded(samples, rate, format="WAV", subtype=None):
    """The bytes of an audio file."""
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()
