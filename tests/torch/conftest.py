import importlib.util

import pytest

from support import need


class TorchModule(pytest.Module):
    """Skips a file before its imports can fail."""

    def collect(self):
        need(importlib.util.find_spec("torch"), "needs PyTorch: run `make torch`")
        import torch

        torch.set_num_threads(1)
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    if module_path.name != "test_optional_extra.py":
        return TorchModule.from_parent(parent, path=module_path)
    return None


@pytest.fixture(scope="session")
def an4_degs(kaldi, an4, an4_features, tmp_path_factory):
    """Gives Kaldi's discriminative examples of some AN4 utterances, for a criterion."""
    folder = tmp_path_factory.mktemp("an4-degs")

    def examples(criterion):
        path = folder / f"{criterion}.ark"
        if not path.exists():
            kaldi(
                f"subset-feats --n=70 ark:{an4_features('train')} ark:- |"
                f"nnet-get-egs-discriminative --criterion={criterion} exp/nnet2/final.mdl ark:- "
                "'ark,s,cs:gunzip -c exp/nnet2_ali/ali.?.gz |' "
                "'ark,s,cs:gunzip -c exp/denlats_wide/lat.?.gz |' ark:- |"
                f"nnet-combine-egs-discriminative --max-length=200 ark:- ark:{path}",
                cwd=an4,
            )
        return path

    return examples
