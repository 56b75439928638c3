"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

CORE = ["tuples", "factors", "grid", "archive", "mining"]
SERVICE = ["app", "agents", "tables"]
KAFKA = ["aiokafka", "faust", "mode", "asyncio", "streamfold.client", "streamfold.kafka"]


def imports(folder):
    """Each absolute import in the folder's files, with the file."""
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)


def offending(folder, banned):
    found = list(imports(folder))
    assert found
    return [(file, name) for file, name in found if any(f"{name}.".startswith(f"{each}.") for each in banned)]


@pytest.mark.parametrize("part", CORE)
def test_the_core_imports_no_kafka_asyncio_or_clock(part):
    assert not offending(f"streamfold/{part}", [*KAFKA, "time"])
    for path in (ROOT / "streamfold" / part).glob("*.py"):
        assert not any(call in path.read_text() for call in (".now(", ".today(", ".utcnow(")), path


def test_the_library_imports_neither_the_service_nor_faust():
    assert not offending("streamfold", ["faust", "mode", *SERVICE, *(f"streamfold.{part}" for part in SERVICE)])


@pytest.mark.parametrize("part", SERVICE)
def test_the_service_folders_import_each_other_relatively(part):
    assert not offending(part, [*SERVICE, *(f"streamfold.{other}" for other in SERVICE)])


@pytest.mark.parametrize("part", ["streamfold", *SERVICE])
def test_nothing_is_pickled(part):
    assert not offending(part, ["pickle", "cloudpickle", "marshal", "shelve"])


def test_help_loads_nothing_heavy():
    program = (
        "import sys; from streamfold.app.cli import streamfold; streamfold(['--help'], standalone_mode=False);"
        "print({'numpy', 'numba', 'pyarrow', 'scipy', 'faust', 'aiokafka', 'aiohttp'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")
