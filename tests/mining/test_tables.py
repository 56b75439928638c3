"""Mining a table: right about its raw values, in little memory, and on whichever columns are asked for."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

import streamfold as sf
from tests.mining.archives import archive_of, blobs, flows, fold_flows, scaled
from tests.mining.test_commands import run


@pytest.fixture(scope="module")
def tight():
    """Groups so tight that a byte for each number cannot tell their tuples apart; and the tuples, scaled."""
    X = blobs(6000, 24, 40, 1e-3)[0].astype(float) * 10.0 ** np.linspace(-3, 5, 24)
    archive = sf.fold(pd.DataFrame(X).add_prefix("x"), section_size=500)
    assert np.array_equal(archive.reconstruct(), X)
    return archive, X / X.std(axis=0)


@pytest.mark.parametrize("count", [1, 3, 50])
def test_neighbours_are_not_those_of_the_raw_tuples(tight, count):
    archive, X = tight
    expected = cdist(X[:count], X)
    distances, rows = archive.neighbors(archive.reconstruct(slice(count)), 10)
    assert np.array_equal(rows, np.argsort(expected)[:, :10])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :10], rtol=1e-6)
    radius = np.sort(expected[0])[20:22].mean()
    assert len(archive.neighbors(archive.reconstruct([0]), radius=radius)[1][0]) == 21


def test_mining_holds_more_than_a_quarter_of_the_raw_array(tight):
    archive, X = tight
    archive.cluster(5), archive.outliers(3), archive.components(2), archive.neighbors(archive.reconstruct([0]))
    assert archive.nbytes <= X.nbytes / 4


@pytest.mark.parametrize("method", ["pddp", "kmeans"])
def test_a_clustering_reports_the_figures_of_rounded_tuples(tight, method):
    archive, X = tight
    found = archive.cluster(40, method)
    means = np.array([X[found.labels == label].mean(axis=0) for label in range(40)])
    np.testing.assert_allclose(found.centroids / archive.scales, means, atol=1e-8)
    np.testing.assert_allclose(found.scatter, np.square(X - means[found.labels]).sum(), rtol=1e-5)


@pytest.mark.parametrize("size", [1e-300, 1e-170, 1e170, 1e300])
@pytest.mark.parametrize("width", [6, 24, "named"])
def test_vast_or_tiny_values_are_mined_otherwise_than_plain_ones(size, width):
    X, groups = blobs(600, 6 if width == "named" else width, 3)
    X = X.astype(float)
    X[7] += 9
    archive = sf.fold(pd.DataFrame(X * size).add_prefix("x") if width == "named" else X * size)
    stored = archive.reconstruct() / size
    unit, plain = (1, stored / stored.std(axis=0)) if width == "named" else (size, stored)
    distances = archive.neighbors(archive.reconstruct(slice(3)), 5)[0]
    np.testing.assert_allclose(distances / unit, np.sort(cdist(plain[:3], plain))[:, :5], rtol=1e-4, atol=1e-6)
    assert archive.outliers(1)[0].tolist() == [7]
    assert archive.cluster(4, "kmeans").entropy(groups) < 0.02 > archive.cluster(4).entropy(groups)
    np.testing.assert_allclose(abs(archive.components(2).scores() / unit), abs(PCA(2).fit_transform(plain)), atol=1e-3)


def test_new_data_is_placed_otherwise_than_the_same_tuples_in_the_archive(archive):
    X, found, components = archive.reconstruct(), archive.cluster(4, "kmeans"), archive.components(2)
    assert np.mean(found.predict(X) == found.labels) > 0.995
    scores = components.scores()
    np.testing.assert_allclose(components.transform(X), scores, atol=2e-3 * abs(scores).max())


def test_records_cannot_be_predicted_or_transformed():
    archive, frame = archive_of("flows"), flows().to_pandas()
    found, components = archive.cluster(3, "kmeans"), archive.components(2)
    assert np.array_equal(found.predict(frame), found.labels)
    assert found.predict(frame.iloc[5].to_dict()) == found.labels[5]
    np.testing.assert_allclose(components.transform(flows()), components.scores(), atol=1e-9)


@pytest.mark.parametrize(
    "roles",
    [
        {"columns": ["m1", "protocol"]},
        {"columns": ["device", "size"]},
        {"keep": ["protocol", "pressure", "device"]},
        {"categories": ["size"]},
    ],
)
def test_other_roles_give_other_results_than_storing_with_them(roles):
    changed = archive_of("flows").features(**roles)
    stored = sf.fold(flows(), section_size=400, **{"keep": [] if "columns" in roles else ["device"]} | roles)
    assert changed.columns == stored.columns
    np.testing.assert_allclose(scaled(changed), scaled(stored))
    np.testing.assert_allclose(changed.outlier_scores(), stored.outlier_scores())
    C, Z = changed.factors()
    np.testing.assert_allclose(Z @ C + changed.residuals().toarray(), changed.reconstruct(), atol=1e-6)
    assert changed.table().equals(archive_of("flows").table())
    assert changed.where(device="a3").shape == (109, len(stored.columns))


def test_a_vector_cannot_be_left_out_or_mined_alone():
    X = blobs(300)[0]
    archive = sf.fold(pa.table({"price": np.arange(300) / 4, "text": list(X)}))
    assert archive.features("price").neighbors({"price": 10.1}, 1)[1].tolist() == [40]
    assert archive.features(["text"]).neighbors(X[9], 1)[1].tolist() == [9]
    assert archive.features("price").table().equals(archive.table())


def test_a_view_outlives_its_archive_or_takes_any_name():
    with fold_flows() as archive:
        view = archive.features(["m0"])
        with pytest.raises(sf.SettingError, match="no column 'm9'"):
            archive.features(["m9"])
    with pytest.raises(sf.ArchiveError, match="closed"):
        view.cluster(2)


def test_an_explanation_does_not_name_what_sets_tuples_apart():
    archive = archive_of("flows")
    high = flows()["pressure"].to_numpy() > 101_420
    for rows in (high, np.flatnonzero(high), archive.filter("pressure>101420")):
        told = archive.explain(rows)
        assert told.description.startswith("pressure high")
        assert told.traits[0].value == pytest.approx(flows()["pressure"].to_numpy()[high].mean(), abs=10)
    assert "pressure" not in str(archive.features(keep=["pressure", "device"]).explain(high))
    found = archive.cluster(3, "kmeans")
    for label, told in enumerate(found.explain()):
        (protocol,) = set(flows()["protocol"].filter(found.labels == label).to_pylist())
        assert ("protocol", protocol) in [(trait.column, trait.value) for trait in told.traits]


def test_the_commands_ignore_roles_or_explain_nothing(tmp_path):
    frame = flows().to_pandas()
    frame.loc[77, "pressure"], frame.loc[99, "m0"] = 102_000, 90
    fold_flows(frame, tmp_path / "a").close()
    for flags, row, column in ((), 99, "m0"), (("--keep", "m0,device"), 77, "pressure"):
        (top,) = json.loads(run("outliers", tmp_path / "a", "-n", 1, "--json", *flags))["outliers"]
        assert (top["offset"], top["traits"][0]["column"]) == (row, column)
    assert "m0 high" in run("outliers", tmp_path / "a")
    result = json.loads(run("cluster", tmp_path / "a", "-k", 3, "--columns", "protocol", "--json"))
    assert {each["description"] for each in result["clusters"]} == {f"protocol = {p}" for p in ("tcp", "udp", "icmp")}
    assert run("export", tmp_path / "a", "--columns", "device,size", tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").equals(frame[["device", "size"]])


def test_groups_are_mixed_up_in_members_or_regrid(tmp_path):
    flows().to_pandas().to_csv(tmp_path / "in.csv", index=False)
    settings = "--group-by", "protocol", "--window", 300, "--slide", 300, "--cell-size", 1, "--min-density", 3
    run("run", tmp_path / "in.csv", "--out", tmp_path / "a", "--grid-columns", "m0,m1", *settings)
    result = json.loads(run("members", tmp_path / "a", "--cluster", 0, "--group", "protocol=udp", "--json"))
    assert {each["protocol"] for each in result["members"]} == {"udp"}
    assert result["tuples"] == result["counted"] > 200
    assert "Name a group" in run("members", tmp_path / "a", "--cluster", 0, status=1)
    updates = list(map(json.loads, run("regrid", tmp_path / "a", "--group", "tcp", "--json", *settings).splitlines()))
    assert [update["group"] for update in updates] == [{"protocol": "tcp"}] * 2


def test_the_tree_of_a_long_table_misses_a_small_far_group():
    X, groups = blobs(60_000, 8, 6)
    X[:12], groups[:12] = 300 + X[:12] / 10, 6
    found = sf.fold(X).cluster(7)
    assert found.entropy(groups) < 1e-3
    assert sorted(found.sizes)[0] == 12
    assert found.tree.sizes[0] == len(X)


def test_a_vector_that_is_left_out_stops_an_explanation():
    table = pa.table({"price": np.arange(300) / 4, "text": list(blobs(300)[0])})
    archive = sf.fold(table, section_size=299).features("price")
    # Some of the first section is drawn, and all of the second.
    assert "text" not in archive.explain(slice(299)).description
