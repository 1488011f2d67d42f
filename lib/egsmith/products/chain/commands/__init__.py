"""The commands for chain examples. Each is imported only when it is asked for."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "building": ["nnet3_chain_get_egs"],
        "copying": [
            "nnet3_chain_copy_egs",
            "nnet3_chain_merge_egs",
            "nnet3_chain_shuffle_egs",
            "nnet3_chain_subset_egs",
        ],
        "graphs": ["chain_est_phone_lm", "chain_make_den_fst"],
        "lattices": ["lattice_align_phones"],
        "normalizing": ["nnet3_chain_normalize_egs"],
        "supervision": ["chain_get_supervision"],
    },
)
