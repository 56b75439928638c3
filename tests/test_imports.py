"""The import rules of docs/architecture.md."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from functools import cache

import pytest

from tests.support import ROOT

CORE = ["tuples", "factors", "grid", "archive", "mining"]
SERVICE = ["app", "agents", "tables"]
KAFKA = ["aiokafka", "confluent_kafka", "faust", "mode", "asyncio", "http", "httpx", "urllib.request"]
PATCHES = "streamfold/kafka/patches"
#: From the top down. A part imports only from the layers after its own.
LAYERS = [
    ["app"],
    ["agents"],
    ["tables"],
    ["client"],
    ["kafka", "api"],
    ["mining"],
    ["archive"],
    ["factors", "grid"],
    ["tuples"],
]


@cache
def nodes(folder):
    paths = [path.relative_to(ROOT) for path in sorted((ROOT / folder).rglob("*.py"))]
    wanted = ast.Import | ast.ImportFrom | ast.ClassDef | ast.Attribute
    trees = ((path, ast.parse((ROOT / path).read_text())) for path in paths)
    return [(path, node) for path, tree in trees for node in ast.walk(tree) if isinstance(node, wanted)]


def imports(folder, relative=True):
    """Each import in the folder's files, by its full name, with the file."""
    for path, node in nodes(folder):
        if isinstance(node, ast.Import):
            yield from ((str(path), alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (relative or not node.level):
            package = ["streamfold", *path.parts[: -node.level]] if node.level else []
            module = ".".join(filter(None, [*package, node.module]))
            yield from ((str(path), f"{module}.{alias.name}") for alias in node.names)


def offending(folder, banned, relative=True):
    found = list(imports(folder, relative))
    assert found
    return [(file, name) for file, name in found if any(f"{name}.".startswith(f"{each}.") for each in banned)]


@pytest.mark.parametrize("part", [part for layer in LAYERS for part in layer])
def test_imports_run_one_way(part):
    depth = next(depth for depth, layer in enumerate(LAYERS) if part in layer)
    above = [f"streamfold.{other}" for layer in LAYERS[: depth + 1] for other in layer if other != part]
    assert not offending(part if part in SERVICE else f"streamfold/{part}", above)


def test_every_folder_of_the_library_is_in_a_layer():
    folders = {path.parent.name for path in (ROOT / "streamfold").glob("*/__init__.py")}
    assert folders | set(SERVICE) == {part for layer in LAYERS for part in layer}


def test_no_two_classes_have_one_name():
    homes = defaultdict(list)
    for folder in ("streamfold", *SERVICE):
        for path, node in nodes(folder):
            if isinstance(node, ast.ClassDef) and not node.col_offset and not node.name.startswith("_"):
                homes[node.name].append(str(path))
    assert not {name: paths for name, paths in homes.items() if len(paths) > 1}


@pytest.mark.parametrize("part", CORE)
def test_the_core_imports_no_kafka_asyncio_or_clock(part):
    assert not offending(f"streamfold/{part}", [*KAFKA, "time"])
    for path in (ROOT / "streamfold" / part).rglob("*.py"):
        assert not any(call in path.read_text() for call in (".now(", ".today(", ".utcnow(")), path


def test_the_library_imports_neither_the_service_nor_faust():
    found = offending("streamfold", ["faust", "mode", *SERVICE, *(f"streamfold.{part}" for part in SERVICE)])
    assert not [file for file, _ in found if not file.startswith(f"{PATCHES}/faust_")]


def test_only_the_patches_use_a_private_name_of_faust_or_aiokafka():
    for folder in ("streamfold", *SERVICE):
        users = {file for file, _ in offending(folder, ["faust", "mode", "aiokafka"]) if not file.startswith(PATCHES)}
        reached = [
            (str(path), node.attr)
            for path, node in nodes(folder)
            if str(path) in users and isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr)
            if ast.unparse(node.value) not in ("self", "os") and node.attr not in ("_replace", "_asdict")
        ]
        assert not reached


@pytest.mark.parametrize("part", SERVICE)
def test_the_service_folders_import_each_other_relatively(part):
    assert not offending(part, [*SERVICE, *(f"streamfold.{other}" for other in SERVICE)], relative=False)


@pytest.mark.parametrize("part", ["streamfold", *SERVICE])
def test_nothing_is_pickled(part):
    assert not offending(part, ["pickle", "cloudpickle", "marshal", "shelve"])


def test_help_loads_nothing_heavy():
    program = (
        "import sys; from streamfold.app.cli.main import streamfold; streamfold(['--help'], standalone_mode=False);"
        "print({'numpy', 'numba', 'pyarrow', 'scipy', 'faust', 'aiokafka', 'aiohttp'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")
