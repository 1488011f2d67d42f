"""What the products offer is imported only by the commands that use it."""

import sys

import pytest

from support import run


def imported_by(code):
    done = run([sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"])
    return set(done.stdout.decode().split())


@pytest.mark.slow
def test_listing_the_commands_needs_no_numpy():
    modules = imported_by("import egsmith.cli.main")
    assert "egsmith.products.nnet3" in modules
    assert not modules & {"numpy", "numba"}


@pytest.mark.slow
def test_commands_and_formats_need_no_code_that_draws():
    modules = imported_by(
        "from egsmith import products; products.formats(); "
        "[__import__(module) for module, _ in products.commands().values()]"
    )
    assert {"egsmith.copy_commands", "egsmith.products.nnet3.format"} <= modules
    drawing = ("egsmith.inspection", "egsmith.report.timeline", "matplotlib")
    assert [name for name in modules if name.startswith(drawing)] == []
