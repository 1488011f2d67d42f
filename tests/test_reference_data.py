"""When a test may go without the reference data."""

import pytest

import support

SKIPS, FAILS = pytest.skip.Exception, pytest.fail.Exception


@pytest.mark.parametrize(
    ("variable", "folder", "in_ci"),
    [
        ("", "unrelated", SKIPS),
        ("", "shared", FAILS),
        ("../mine", "mine", FAILS),
        ("../mine", "shared/an4", FAILS),
    ],
)
def test_ci_may_lack_all_reference_data_but_no_part(variable, folder, in_ci, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setattr(support, "PROJECT", tmp_path / "clone")
    monkeypatch.setenv("EGSMITH_REFERENCE_DATA", variable)
    for ci, expected in (("true", in_ci), ("", SKIPS)):
        monkeypatch.setenv("CI", ci)
        with pytest.raises((SKIPS, FAILS)) as outcome:
            support.reference_data("an4")
        assert outcome.type is expected
