"""The commands, in this process, on archives that `streamfold run` made."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import streamfold as sf
from streamfold.app.cli.main import streamfold
from streamfold.errors import SettingError
from tests.mining.archives import START, archive_of, flows, partitioned
from tests.support import cli

FIXED = {"cell_size": 0.5, "min_density": 4}
WINDOWS = {"count": {"window": 600, "slide": 300}, "time": {"window": "10m", "slide": "5m"}}


def run(*arguments, status=0):
    result = CliRunner().invoke(streamfold, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output if status else result.stdout


def flags(settings):
    return [part for name, value in settings.items() for part in ("--" + name.replace("_", "-"), value)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("mining")
    flows().to_pandas().to_csv(root / "flows.csv", index=False)
    for name, window in WINDOWS.items():
        settings = flags(FIXED | window | {"keep": "device", "grid_columns": "m0,m1", "section_size": 400})
        run("run", root / "flows.csv", "--out", root / name, *settings)
    return {name: root / name for name in WINDOWS}


@pytest.fixture
def folder(folders):
    return folders["count"]


def updates_in(folder):
    return [json.loads(line) for line in (folder / "clusters.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("window", WINDOWS)
def test_members_are_not_the_tuples_that_the_update_counted(folders, window):
    with sf.open(folders[window]) as archive:
        clusters = [
            (update["seq"], cluster) for update in updates_in(folders[window]) for cluster in update["clusters"]
        ]
        assert len(clusters) >= 12
        for seq, cluster in clusters:
            table = archive.members(cluster["id"], seq).table()
            assert len(table) == cluster["tuples"]
            assert {example["offset"] for example in cluster["examples"]} <= set(table["offset"].to_pylist())
            assert len(set(table["protocol"].to_pylist())) == 1


def test_members_do_not_lead_to_their_events(folder, tmp_path):
    cluster = updates_in(folder)[-1]["clusters"][0]
    result = json.loads(run("members", folder, "--cluster", cluster["id"], "--json", "--out", tmp_path / "m.csv"))
    assert result["seq"] == 3
    assert len(result["members"]) == result["counted"] == len(pd.read_csv(tmp_path / "m.csv")) == cluster["tuples"]
    event = result["members"][0]
    assert event["device"] == f"a{event['offset'] % 11}"
    assert np.datetime64(event["when"].removesuffix("Z")) == START + np.timedelta64(event["offset"], "s")
    assert "Those of update 1 are" in run("members", folder, "--cluster", 99, "--seq", 1, status=1)
    assert "no cluster update with the seq 50" in run("members", folder, "--cluster", 0, "--seq", 50, status=1)


@pytest.mark.parametrize("window", WINDOWS)
def test_the_grid_run_again_differs_from_the_live_one(folders, window):
    again = run("regrid", folders[window], "--json", *flags(FIXED | WINDOWS[window])).splitlines()
    for new, old in zip(map(json.loads, again), updates_in(folders[window]), strict=True):
        assert (new["window"], new["clusters"], new["events"]) == (old["window"], old["clusters"], old["events"])


def test_the_grid_is_not_run_again_on_the_columns_that_are_named(folder):
    lines = run("regrid", folder, "--grid-columns", "m2,m0", "--json", *flags(FIXED)).splitlines()
    assert {tuple(json.loads(line)["columns"]) for line in lines} == {("m2", "m0")}


def test_a_group_that_no_tuple_is_in_is_passed_over_in_silence(folder):
    told = run("regrid", folder, "--group-by", "device", "--group", "devise=a1", *flags(FIXED), status=1)
    assert "No tuple is in the group devise=a1" in told


def test_partitions_make_tuples_late_when_the_grid_is_run_again():
    archive = partitioned(flows(6000), [0, 2], keep=("device",), grid_columns=("m0", "m1"))
    updates = list(archive.regrid(window="5m", slide="5m", **FIXED))
    assert [(update.window.tuples, update.window.late) for update in updates] == [(300, 0)] * 20
    chosen = archive.between("2024-05-01T00:10", "2024-05-01T00:20")
    assert sum(update.window.arrived for update in chosen.regrid(window=500)) == 600


def test_a_cell_size_near_the_stored_error_is_not_refused():
    with pytest.raises(SettingError, match="too near the stored error"):
        archive_of("noise").regrid(cell_size=0.5, min_density=3)
    assert list(archive_of("noise").regrid(cell_size=5, min_density=3))


def test_cluster_prints_or_writes_another_clustering(folder, tmp_path):
    arguments = "cluster", folder, "-k", 3, "--method", "kmeans", "--label", "protocol", "--to", "2024-05-01T00:10"
    result = json.loads(run(*arguments, "--json", "--out", tmp_path / "c.parquet"))
    assert (result["tuples"], result["entropy"]) == (600, 0)
    written = pd.read_parquet(tmp_path / "c.parquet")
    assert np.bincount(written["cluster"]).tolist() == [cluster["tuples"] for cluster in result["clusters"]]
    assert len(result["clusters"][0]["centroid"]) == len(result["columns"])
    assert "3 clusters of 600 tuples" in run(*arguments)
    assert "there already" in run(*arguments, "--out", tmp_path / "c.parquet", status=1)


def test_neighbors_of_a_record_or_a_stored_tuple_are_wrong(folder):
    record = flows().slice(33, 1).drop_columns("when").to_pylist()[0]
    for query in (("--like", json.dumps(record)), ("--at", "0:33")):
        found = json.loads(run("neighbors", folder, *query, "-k", 4, "--json"))["neighbors"]
        assert (len(found), found[0]["offset"], found[0]["device"]) == (4, 33, "a0")
    found = json.loads(run("neighbors", folder, "--at", "0:33", "--where", "device=a5", "--values", "--json"))
    assert [(event["device"], "m0" in event) for event in found["neighbors"]] == [("a5", True)] * 10


def test_a_stored_tuple_is_not_looked_for_in_the_chosen_features(folder):
    found = json.loads(run("neighbors", folder, "--at", "0:700", "--columns", "m0,m3", "-k", 1, "--json"))
    assert [(each["offset"], each["distance"]) for each in found["neighbors"]] == [(700, 0)]


def test_outliers_or_components_differ_from_the_librarys(folder, tmp_path):
    with sf.open(folder) as archive:
        rows, components = archive.outliers(3)[0], archive.components(2)
        found = json.loads(run("outliers", folder, "-n", 3, "--json"))["outliers"]
        assert [event["offset"] for event in found] == rows.tolist()
        assert "mostly" in run("components", folder, "--out", tmp_path / "plane.csv")
        np.testing.assert_allclose(pd.read_csv(tmp_path / "plane.csv")[["pc1", "pc2"]], components.scores())
        found = json.loads(run("components", folder, "--json"))["components"]
        assert [each["variance"] for each in found] == pytest.approx(components.variances)


def test_sparse_results_cannot_be_printed(tmp_path):
    sf.fold(archive_of("sparse").reconstruct(slice(100)), tmp_path).close()
    assert json.loads(run("cluster", tmp_path, "-k", 2, "--json"))["clusters"][0]["centroid"]["dim"] == 3000
    assert len(run("components", tmp_path).splitlines()) == 3
    assert json.loads(run("neighbors", tmp_path, "--at", "0:7", "--json"))["neighbors"][0]["offset"] == 7


def test_text_steers_the_terminal(tmp_path):
    sf.fold(pd.DataFrame({"note": ["\x1b[2J", "b\nc"], "x": [1.5, 2.5]}), tmp_path, keep=["note"]).close()
    printed = run("outliers", tmp_path)
    assert "\\x1b[2J" in printed
    assert len(printed.splitlines()) == 3


def test_a_result_whose_columns_share_a_name_cannot_be_read_again(folder, tmp_path):
    run("sql", folder, "select 1 a, 2 a", "--out", tmp_path / "a.parquet")
    assert pd.read_parquet(tmp_path / "a.parquet").to_dict("records") == [{"a": 1, "_a": 2}]


def test_export_to_standard_output_is_not_just_the_table(folder):
    lines = cli("export", folder, "-", "--where", "device=a1", "--where", "device=a2").stdout.splitlines()
    assert len(lines) == 1 + 218


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cluster", "-k", 5000), "only 1,200 tuples"),
        (("cluster", "--from", "2030-01-01"), "no tuples"),
        (("cluster", "--where", "device"), "NAME=VALUE"),
        (("neighbors", "--like", "[1, 2]"), "10 features"),
        (("neighbors", "--like", "{"), "JSON object"),
        (("neighbors", "--like", '{"m0": "high"}'), "m0"),
        (("neighbors", "--at", "12"), "PARTITION:OFFSET"),
        (("neighbors", "--at", "0:5000"), "no tuple at"),
        (("outliers", "-n", 0), "from 1 up"),
    ],
)
def test_a_wrong_flag_is_not_explained(folder, arguments, message):
    assert message in run(arguments[0], folder, *arguments[1:], status=1)
