import sys

import pytest

from support import run

pytestmark = pytest.mark.slow

_WITHOUT_TORCH = "import sys; sys.modules['torch'] = None\n"


def test_nothing_else_imports_torch():
    script = """
import importlib, pathlib, sys, egsmith
top = pathlib.Path(egsmith.__file__).parent
for path in top.rglob("*.py"):
    parts = path.relative_to(top).with_suffix("").parts
    if parts[0] != "torch" and not parts[-1].startswith("__"):
        importlib.import_module(".".join(["egsmith", *parts]))
print("egsmith.cli.main" in sys.modules, "torch" in sys.modules)
"""
    assert run([sys.executable, "-c", script]).stdout.split() == [b"True", b"False"]


def test_without_torch_the_error_says_what_to_install():
    done = run([sys.executable, "-c", _WITHOUT_TORCH + "import egsmith.torch"], check=False)
    assert "needs PyTorch: install egsmith with the extra [torch]" in done.stderr.splitlines()[-1]
