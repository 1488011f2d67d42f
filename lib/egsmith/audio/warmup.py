"""What `egsmith compile` runs to reach the kernels that resample and dither."""

import numpy as np

from egsmith.audio.feature_options import MfccOptions
from egsmith.audio.front_end import FrontEnd
from egsmith.audio.samples import Samples


def warm_up() -> None:
    FrontEnd(MfccOptions()).compute(Samples(np.zeros(800, np.float32), 8000), key=1)
