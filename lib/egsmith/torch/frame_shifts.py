"""Frame shifts, by which a subsampling network sees other input frames in each epoch."""


def window_offset(epoch: int, factor: int) -> int:
    """How many frames later an output's inputs lie, with Kaldi's shift of `epoch` mod `factor`.

    Kaldi adds the shift to the inputs' times, and the nearest multiple of `factor` to the outputs'.
    """
    shift = epoch % factor
    return factor - shift if 2 * shift >= factor else -shift
