"""Fits on two worker processes of this machine."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas
import pytest
import schuss
import schuss.dask
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone

LENGTHS = (30_000, 1, 0, 7000, 22_999)


@pytest.fixture(scope="module")
def client():
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as own,
    ):
        yield own


@pytest.fixture(scope="module")
def rows():
    """Sorted by the signal, so that partitions differ in their columns and lack some classes."""
    random = np.random.default_rng(0)
    x = random.standard_normal((sum(LENGTHS), 6)) * [1, 1e3, 1e-2, 1, 1, 1] + [0, 5e3, 0, 0, 0, 0]
    x = x[np.argsort(x[:, 0])]
    x[:30_000, 5] = 0
    z = 2 * x[:, 0] + x[:, 3] + x[:, 5] + random.logistic(size=len(x))
    labels = np.array(["low", "mid", "top"])[np.digitize(z, [0, 3]) * (x[:, 0] > 0.01)]
    return (
        x,
        {"z": z, "two": z > 0, "three": labels, "count": np.floor(np.exp(z / 5))},
        random.uniform(0, 2, len(x)),
    )


def spread(values):
    return da.from_array(values, chunks=(LENGTHS, *values.shape[1:]))


@pytest.mark.parametrize(
    "model, target",
    [
        (schuss.LinearRegression(), "z"),
        (schuss.ElasticNet(0.05), "z"),
        (schuss.PoissonRegressor(alpha=1e-3), "count"),
        (schuss.LogisticRegression(), "two"),
        (schuss.LogisticRegression(device="gpu"), "two"),
        (schuss.LogisticRegression(C=0.1, class_weight="balanced"), "three"),
    ],
)
def test_uneven_partitions_reach_the_one_machine_optimum(client, rows, model, target):
    x, targets, weights = rows
    whole = clone(model).set_params(device="cpu").fit(x, targets[target], weights)
    model.fit(spread(x), da.from_array(targets[target], chunks=9000), spread(weights))
    assert model.status_ == "converged" and "4 parts" in model.device_
    assert model.device_.startswith("gpu") == (model.device == "gpu")
    assert_allclose(model.coef_ * x.std(axis=0), whole.coef_ * x.std(axis=0), atol=2e-4)
    for method in filter(lambda method: hasattr(model, method), ["predict", "predict_proba"]):
        lazy, expected = getattr(model, method)(spread(x)), getattr(model, method)(x)
        assert lazy.shape == expected.shape
        (assert_allclose if expected.dtype == float else assert_array_equal)(
            lazy.compute(), expected
        )


def test_frames_and_sparse_blocks(client, rows):
    x, targets, _ = rows
    frame = dd.from_pandas(
        pandas.DataFrame(x, columns=list("abcdef")).assign(y=targets["three"]), npartitions=3
    )
    expected = schuss.LogisticRegression().fit(x, targets["three"])
    model = schuss.LogisticRegression().fit(frame[list("abcdef")], frame.y)
    assert (model.feature_names_in_.tolist(), model.classes_.tolist()) == (
        list("abcdef"),
        ["low", "mid", "top"],
    )
    assert_allclose(
        model.predict_proba(frame[list("abcdef")]).compute(), expected.predict_proba(x), atol=1e-4
    )
    blocks = spread(x).map_blocks(sparse.csr_matrix, meta=sparse.csr_matrix((0, 0)))
    assert_allclose(
        schuss.LogisticRegression().fit(blocks, targets["three"]).predict_proba(x),
        expected.predict_proba(x),
        atol=1e-4,
    )


def test_frames_are_aligned_scored_and_keep_their_model(client, table):
    frame = pandas.DataFrame(table["x"], columns=list("abcde"))
    x = dd.from_pandas(frame, npartitions=3)
    y = dd.from_pandas(pandas.Series(table["three"]), npartitions=3).repartition(
        divisions=[0, 10, 20, 299]
    )
    model = schuss.LogisticRegression(class_weight={3: 0})
    expected = clone(model).fit(frame, table["three"])
    lazy = model.fit(x, y).predict_proba(x)
    assert model.score(x, y) == expected.score(frame, table["three"])
    model.set_params(class_weight=None).fit(frame, table["two"])
    assert_allclose(lazy.compute(), expected.predict_proba(frame), atol=1e-6)


def test_faults_name_their_partition_and_row(client, rows):
    x, targets, _ = rows
    x = x.copy()
    x[30_003, 1] = np.inf
    with pytest.raises(ValueError, match="partition 3, row 3, column c2 holds inf"):
        schuss.Ridge().fit(spread(x), spread(targets["z"]))
    with pytest.raises(TypeError, match="Dask"):
        schuss.SGDRegressor().fit(spread(x), spread(targets["z"]))


def test_workers_of_one_machine_take_different_adapters(client):
    assert sorted(schuss.dask.turns_on_each_machine(client).values()) == [0, 1]


def test_a_fit_survives_the_loss_of_a_worker(client, rows, monkeypatch):
    x, targets, _ = rows
    expected, asked, ask = (
        schuss.LogisticRegression().fit(spread(x), spread(targets["two"])),
        [],
        schuss.dask.Distributed.ask,
    )

    def ask_and_lose_a_worker(data, requests):
        asked.append(len(requests))
        if len(asked) == 6:
            victim = next(iter(client.who_has(data.parts[:1]).values()))[0]
            client.run(
                lambda dask_worker: (
                    dask_worker.loop.call_later(0.01, __import__("os")._exit, 1) and None
                ),
                workers=[victim],
            )
            asked.append(victim)
        return ask(data, requests)

    monkeypatch.setattr(schuss.dask.Distributed, "ask", ask_and_lose_a_worker)
    model = schuss.LogisticRegression().fit(spread(x), spread(targets["two"]))
    assert len(asked) > 8 and asked[6] not in client.scheduler_info()["workers"]
    assert_array_equal(model.coef_, expected.coef_)


@pytest.mark.parametrize("origin", ["files", "shuffle"])
def test_the_columns_of_one_frame_keep_their_rows_together(client, tmp_path, origin):
    random = np.random.default_rng(1)
    frame = pandas.DataFrame(random.integers(9, size=(1200, 12)), columns=[*"abcdefghijkl"])
    frame = dd.from_pandas(frame.assign(y=frame.a + 2 * frame.b + 3 * frame.c), npartitions=4)
    if origin == "files":
        frame.to_parquet(tmp_path)
        frame = dd.read_parquet(tmp_path)
    else:
        frame = frame.shuffle("k", shuffle_method="p2p").astype({"c": "category"})
    x, y = frame[[*"abc"]], frame.y
    model = schuss.LinearRegression().fit(x, y, frame.d + 1)
    assert_allclose(model.coef_, [1, 2, 3])
    assert model.score(x, y) == pytest.approx(1)
    assert_allclose(np.sort(model.predict(x).compute()), np.sort(y.compute()), atol=1e-9)
    assert_allclose(schuss.LinearRegression().fit(x, np.ones(1200)).intercept_, 1)
    # Threads shuffle through the disk, in an order that changes from run to run.
    with dask.config.set(scheduler="threads"):
        frame = dd.from_pandas(frame.compute(scheduler=client), npartitions=8)
        frame = frame.shuffle("k", shuffle_method="disk")
        assert model.score(frame[[*"abc"]], frame.y) == pytest.approx(1)
