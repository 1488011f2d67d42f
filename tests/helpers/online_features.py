"""The features that Kaldi's `get_egs.sh` scripts compute with `--online-cmvn true`."""

from typing import NamedTuple

from egsmith.io.matrices import MATRIX
from egsmith.io.tables import read_table


class OnlineFeatures(NamedTuple):
    """Matrices by key, for each set."""

    training: dict
    validation: dict
    train_subset: dict


def kaldi_global_stats(kaldi, root, data):
    return kaldi(f"matrix-sum --binary=false scp:{data}/cmvn.scp -", cwd=root).stdout


def kaldi_online_features(kaldi, root, data, flags, validation, train_subset, scratch):
    """`validation` and `train_subset` are lists of keys."""
    (scratch / "stats").write_bytes(kaldi_global_stats(kaldi, root, data))
    speakers = dict(map(str.split, (root / data / "utt2spk").read_text().splitlines()))

    def normalized(keys):
        lines = {}
        for key in sorted(keys):
            lines.setdefault(speakers[key], [speakers[key]]).append(key)
        (scratch / "spk2utt").write_text("".join(" ".join(x) + "\n" for x in lines.values()))
        kaldi(
            f"apply-cmvn-online {flags} --spk2utt=ark:{scratch}/spk2utt {scratch}/stats"
            f" scp:{data}/feats.scp ark:{scratch}/online.ark",
            cwd=root,
        )
        return dict(read_table(f"ark:{scratch}/online.ark", MATRIX))

    training = speakers.keys() - set(validation)
    return OnlineFeatures(*map(normalized, (training, validation, train_subset)))
