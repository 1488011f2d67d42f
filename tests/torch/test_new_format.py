"""A format that no shared code knows gets the archive dataset from its record alone."""

import pytest

from egsmith.errors import DataError
from egsmith.io.table_writer import TableWriter
from egsmith.torch import DiscriminativeExamples, FrameExamples, Nnet3Examples
from egsmith.torch.archive_dataset import ArchiveDataset
from tunes import FORMAT, TUNE, TUNES


class Tunes(ArchiveDataset):
    _format = FORMAT

    def _batches(self, share):
        for _, blocks in self._tables(share):
            for block in blocks:
                yield from ((key, TUNE.decode(data).tolist()) for key, data in block.items())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "info").mkdir()
    (tmp_path / "info/num_archives").write_text("2\n")
    for number, tunes in enumerate([TUNES[:12], TUNES[12:]], 1):
        with TableWriter(tmp_path / f"tunes.{number}.ark", TUNE) as writer:
            for key, notes in tunes:
                writer.write(key, notes)
    return tmp_path


def test_a_directory_is_read_in_order_or_shuffled_and_shared_among_ranks(folder):
    assert list(Tunes(folder, {"shuffle": False})) == TUNES
    shares = [list(Tunes(folder, {"rank": rank, "world_size": 3})) for rank in range(3)]
    assert all(shares)
    assert any(share != sorted(share, key=TUNES.index) for share in shares)
    assert sorted(tune for share in shares for tune in share) == sorted(TUNES)


@pytest.mark.parametrize("dataset", [DiscriminativeExamples, FrameExamples, Nnet3Examples])
def test_no_other_dataset_takes_it_for_its_own(folder, dataset):
    with pytest.raises(DataError, match=r"tunes\.1\.ark: .*<Tune>"):
        list(dataset(folder / "tunes.1.ark"))
