import numpy as np
import pytest

import streamfold as sf
from streamfold.app import options
from streamfold.errors import SettingError
from streamfold.factors.settings import FactorSettings
from streamfold.grid.settings import GridSettings
from streamfold.kafka.connection import Connection, connection_of
from streamfold.settings import build
from streamfold.tuples.settings import InputSettings


@pytest.mark.parametrize(
    ("group", "name", "given", "meant"),
    [
        (FactorSettings, "max_error", "None", None),
        (FactorSettings, "max_error", ".05", 0.05),
        (FactorSettings, "max_error", np.float32(0.5), 0.5),
        (FactorSettings, "section_size", "50_000", 50_000),
        (GridSettings, "window", "5000", 5000),
        (GridSettings, "window", "10m", "10m"),
        (GridSettings, "suppress_duplicates", "false", False),
        (InputSettings, "keep", 41, ("41",)),
        (InputSettings, "keep", "a, b", ("a", "b")),
        (InputSettings, "keep", [0, "b"], ("0", "b")),
        (InputSettings, "time_column", 0, "0"),
        (InputSettings, "missing", -200, ("-200",)),
        (FactorSettings, "precision", "a=0.5, b=0", {"a": 0.5, "b": 0}),
        (FactorSettings, "precision", {3: np.float64(0.5)}, {"3": 0.5}),
    ],
)
def test_a_setting_is_read_as_people_give_it(group, name, given, meant):
    assert getattr(build(group, {name: given}), name) == meant


@pytest.mark.parametrize(("given", "meant"), [("0.5", 0.5), ("1,.5", (1, 0.5)), (np.array([1, 2]), (1, 2)), (2, 2)])
def test_cell_size_is_one_number_or_one_a_column(given, meant):
    assert build(GridSettings, {"cell_size": given, "min_density": 3}).cell_size == meant


def test_a_misspelt_setting_gets_the_right_name():
    with pytest.raises(SettingError, match="Did you mean 'max_error'"):
        sf.fold(np.ones((3, 3)), max_eror=0.1)


def test_an_empty_variable_is_no_setting_for_the_commands_or_the_clients(monkeypatch):
    for name in ("CONFIG", "SECURITY_PROTOCOL", "SASL_PASSWORD_FILE"):
        monkeypatch.setenv(f"STREAMFOLD_{name}", "")
    monkeypatch.setenv("STREAMFOLD_BROKER", "127.0.0.1:9093")
    assert options.given({}) == {"broker": "127.0.0.1:9093"}
    assert connection_of(None, {}) == Connection(broker="127.0.0.1:9093")
