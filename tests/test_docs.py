"""The manual says what the product does: its examples run, its links lead somewhere, and its schemas hold."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import jsonschema
import msgpack
import msgspec
import numpy as np
import pytest
import scipy.sparse as sp

import streamfold as sf
from streamfold.app.cli.main import streamfold
from streamfold.app.local.demo_stream import demo_stream
from streamfold.tuples.messages.blocks import pack
from streamfold.tuples.messages.decoding import decode, infer_profile
from streamfold.tuples.settings import InputSettings
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def pages(*languages):
    chosen = [page for page in PAGES if not languages or any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def schema(name):
    found = json.loads((ROOT / "docs" / "schemas" / f"{name}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(found)
    return jsonschema.Draft202012Validator(found)


@pages("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


def test_the_readmes_commands_on_an_archive_run(tmp_path):
    (script,) = (block for block in blocks(ROOT / "README.md", "sh") if block.startswith("streamfold demo"))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def assert_commands_parse(text):
    lines = re.findall(r"(?m)(?:^\s*|\| )streamfold (\w+ .*)$", text.replace("\\\n", " "))
    for line in lines:
        words = shlex.split(line, comments=True)
        end = next((i for i, word in enumerate(words) if word in ("|", ">", "&", "&&")), len(words))
        command = streamfold.get_command(click.Context(streamfold), words[0])
        assert command, line
        if "--help" not in words:
            command.make_context(words[0], words[1:end])
    return len(lines)


@pages("sh")
def test_commands_in_the_manual_have_real_flags(page):
    for block in blocks(page, "sh"):
        assert_commands_parse(block)


@pytest.mark.parametrize("name", streamfold.list_commands(click.Context(streamfold)))
def test_each_commands_help_has_examples_with_real_flags(name):
    assert assert_commands_parse(streamfold.get_command(click.Context(streamfold), name).help.partition("Examples:")[2])


@pages()
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_generated_pages_are_up_to_date():
    for path, content in runpy.run_path(str(ROOT / "docs" / "generate.py"))["GENERATED"].items():
        assert path.read_text() == content(), "run `make docs`"


def test_every_file_that_the_architecture_page_names_exists():
    named = re.findall(
        r"`((?:streamfold|app|agents|tables|tests)/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text()
    )
    assert named
    assert not [path for path in named if not (ROOT / path).exists()]


def test_real_updates_fit_their_schema():
    grid = sf.GridClusterer(window=4000, slide=1000, grid_columns=["x", "y"], time_column="time")
    updates = [update for table in demo_stream(60_000) for update in grid.update(table)]
    updates += sf.GridClusterer(slide=500).update(np.random.default_rng(0).normal(size=(500, 100)))
    assert len({event.type for update in updates for event in update.events}) >= 3
    validator = schema("update")
    for update in updates:
        validator.validate(json.loads(msgspec.json.encode(update)))
    validator.validate(json.loads(blocks(ROOT / "docs" / "clusters.md", "json")[0]))
    assert not validator.is_valid(updates[0].to_dict() | {"seq": "first"})


@pytest.mark.parametrize("data", [np.eye(3), sp.csr_array(np.eye(3)), next(demo_stream(10))], ids=type)
def test_real_blocks_fit_their_schema(data):
    ((message, _),) = pack(data, InputSettings())
    schema("block").validate(json.loads(msgspec.json.encode(msgpack.unpackb(message))))


@pytest.mark.parametrize(
    ("message", "valid"),
    [
        ([0.1, 4.2, 7], True),
        ({"id": 7, "pos": {"x": 1.5}, "embedding": [0.1, 0.2]}, True),
        ({"indices": [3, 900], "values": [1, 0.5], "dim": 1000}, True),
        ({}, False),
        ("text", False),
    ],
)
def test_the_tuple_schema_agrees_with_the_decoder(message, valid):
    messages = [SimpleNamespace(offset=0, timestamp=0, key=None, headers=(), value=json.dumps(message).encode())]
    profile = infer_profile(messages, InputSettings())
    accepted = profile is not None and len(decode(messages, 0, profile, InputSettings())[0]) == 1
    assert schema("tuple").is_valid(message) == accepted == valid


@pytest.mark.parametrize("text", ["[]", '{"indices":[-3],"values":[1],"dim":1000}'])
def test_a_vector_that_the_schema_refuses_is_archived_as_its_text(text):
    messages = [SimpleNamespace(offset=0, timestamp=0, key=None, headers=(), value=text.encode())]
    batch, rejects = decode(messages, 0, infer_profile(messages, InputSettings()), InputSettings())
    assert not schema("tuple").is_valid(json.loads(text))
    assert batch.table.to_pydict() == {"vector": [text]} and batch.values.size == 0 and not rejects
