"""Writes the parts of the manual that come from the code. `make docs` runs it, and a test notices if it is due."""

import json
from pathlib import Path

import msgspec

from streamfold.app.options import groups, shown_default
from streamfold.grid.publish.updates import Update
from streamfold.settings import Setting, declared
from streamfold.tuples.messages.block_format import Block

DOCS = Path(__file__).parent

_SETTINGS = """\
# Settings

<!-- Written by `make docs` from the settings' declarations in the code. -->

A setting has one name everywhere. Where it is given twice, the first of these wins.

| Where | Example |
|---|---|
| A flag, or a keyword in Python | `--max-error 0.05`, `sf.fold(X, max_error=0.05)` |
| The environment | `STREAMFOLD_MAX_ERROR=0.05` |
| A TOML file, named by `--config` or `STREAMFOLD_CONFIG` | `max_error = 0.05` |
| The archive that `run --append` or `compact` works on | what it was last written with |

The Python functions take keywords only. In flags, the environment and TOML, `none` stands for Python's `None`. In flags
and the environment a list has commas (`--keep id,label`). A secret has no flag, since `ps` would show it.
An empty variable counts as not set.
"""


def settings_page() -> str:
    parts = [_SETTINGS]
    for title, group in groups().items():
        rows = "".join(_row(setting) for setting in declared(group))
        parts.append(f"## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}")
    return "\n".join(parts)


def _row(setting: Setting) -> str:
    default = shown_default(setting)
    default = "required" if setting.default is msgspec.NODEFAULT else f"`{default}`" if default else ""
    meaning = setting.description.replace("|", "\\|") + " A secret." * setting.secret
    return f"| `{setting.name}` | {default} | {meaning} |\n"


def update_schema() -> str:
    schema = msgspec.json.schema(Update)
    for definition in schema["$defs"].values():
        # Defaults are for readers of the Python type: a message always has every field.
        definition["required"] = list(definition["properties"])
    return _schema_text(schema)


def _schema_text(schema: dict) -> str:
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=2) + "\n"


GENERATED = {
    DOCS / "settings.md": settings_page,
    DOCS / "schemas" / "update.json": update_schema,
    DOCS / "schemas" / "block.json": lambda: _schema_text(msgspec.json.schema(Block)),
}

if __name__ == "__main__":
    for path, content in GENERATED.items():
        path.write_text(content())
