import numpy as np

from egsmith.features.nnet2 import network_sizes
from networks import time_delay_model


def test_the_sizes_of_a_network_cover_its_arrays():
    network = time_delay_model().network
    sizes = network_sizes(network)
    assert (sizes.scatters, sizes.largest_scatter) == (10**2 + 5**2 + 11**2 + 4**2, 11**2)
    assert sizes.context == network.left_context + network.right_context
    activations = network.activations(np.zeros((1, sizes.context + 1, 3), np.float32))
    assert sizes.activations == sum(x.size + y.size for x, y in activations)
