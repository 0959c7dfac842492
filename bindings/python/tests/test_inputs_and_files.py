"""The forms of data that are taken, the process around a fit, and files shared with the command."""

import io
import os
import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pandas
import polars
import pytest
import schuss
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse


def with_wide_indices(x):
    matrix = sparse.csr_array(x)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def with_repeats_out_of_order(x):
    rows, columns = x.shape
    indices = np.tile(np.arange(columns)[::-1], 2 * rows)
    return sparse.csr_matrix(
        (np.tile(x[:, ::-1] / 2, 2).ravel(), indices, np.arange(rows + 1) * 2 * columns)
    )


def unaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = [
    np.asfortranarray,
    lambda x: x.astype(np.float32),
    lambda x: x.astype(">f8"),
    lambda x: x.astype(int).tolist(),
    lambda x: np.repeat(x[::-1], 2, axis=1)[::-1, ::2],
    unaligned,
    sparse.csr_matrix,
    sparse.csc_array,
    with_wide_indices,
    with_repeats_out_of_order,
    lambda x: pandas.DataFrame(x, columns=list("abcde")).astype({"b": "Int64"}),
    lambda x: polars.DataFrame(x, schema=list("abcde")),
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit_and_is_left_alone(table, form):
    x, y = table["x"].round(), table["three"]
    given, expected = form(x), schuss.LogisticRegression().fit(x, y)
    stored = given.indices.copy() if sparse.issparse(given) else None
    assert_allclose(
        schuss.LogisticRegression().fit(given, y).predict_proba(given),
        expected.predict_proba(x),
        atol=1e-10,
    )
    if stored is not None:
        assert_array_equal(given.indices, stored)
    assert_array_equal(given.toarray() if sparse.issparse(given) else np.asarray(given), x)


def test_the_gpu_gives_the_cpus_fit(table):
    cpu, gpu = (
        schuss.PoissonRegressor(device=device).fit(table["x"], table["count"])
        for device in ("cpu", "gpu")
    )
    assert gpu.device_.startswith("gpu") and schuss.Ridge().fit(
        table["x"], table["count"]
    ).device_.startswith("cpu")
    assert_allclose(gpu.coef_, cpu.coef_, atol=1e-10)


@pytest.mark.parametrize("order", "CF")
def test_an_array_is_not_copied(order):
    x = np.array(np.random.default_rng(0).standard_normal((50_000, 40)), np.float32, order=order)
    tracemalloc.start()
    schuss.Ridge().fit(x, x[:, 0]).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_a_bad_value_is_named(table):
    frame = pandas.DataFrame(table["x"], columns=list("abcde"))
    frame.loc[7, "c"] = np.nan
    with pytest.raises(ValueError, match="row 8, column c holds NaN"):
        schuss.Ridge().fit(frame, table["amount"])


def test_ctrl_c_stops_a_fit_while_other_threads_run(table):
    # Only a thread that gets the GIL can send the signal, and the fit would take hours.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        schuss.SGDRegressor(max_iter=10**9, tol=None).fit(table["unit"], table["amount"])


def test_a_forked_process_fits():
    script = """
import os, numpy, schuss
x = numpy.random.default_rng(0).standard_normal((100_000, 9))
fit = lambda: schuss.Ridge().fit(x, x[:, 0]).predict(x)
fit()
child = os.fork()
os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else int(len(fit()) == 0))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_changed_coefficients_are_used(table):
    model = schuss.Ridge().fit(table["x"], table["amount"])
    model.coef_[0], model.intercept_ = 7, 0
    assert_allclose(model.predict(table["x"]), table["x"] @ model.coef_)


def command(*arguments):
    """The output of the binary that SCHUSS names."""
    return subprocess.check_output([os.environ["SCHUSS"], *map(str, arguments)], text=True)


@pytest.mark.parametrize(
    "model, target",
    [
        (schuss.Lasso(0.1), "amount"),
        (schuss.TweedieRegressor(power=1.4), "count"),
        (schuss.LogisticRegression(), "two"),
        (schuss.LogisticRegression(), "three"),
        (schuss.SGDClassifier(alpha=0.05, random_state=0), "three"),
        (schuss.SGDClassifier("log_loss", alpha=0.05, random_state=0), "three"),
    ],
)
def test_a_saved_model_loads_here_and_in_the_command(table, tmp_path, model, target):
    frame = pandas.DataFrame(table["unit"], columns=list("abcde")).assign(y=table[target])
    frame[frame.columns[::-1]].to_csv(tmp_path / "d.csv", index=False)
    x = frame.drop(columns="y")
    model.fit(x, frame.y).save(tmp_path / "m.json")
    theirs = pandas.read_csv(
        io.StringIO(command("predict", tmp_path / "m.json", tmp_path / "d.csv"))
    )
    loaded = schuss.load(tmp_path / "m.json")
    assert_array_equal(loaded.predict(frame), model.predict(x))
    assert theirs.prediction.tolist() == pytest.approx(model.predict(x).tolist())
    if hasattr(model, "predict_proba"):
        assert_allclose(theirs.iloc[:, 1:], model.predict_proba(x))
    assert "rows" in command("score", tmp_path / "m.json", tmp_path / "d.csv")


def test_the_commands_model_reads_categories_dates_gaps_and_offsets(table, tmp_path):
    days = pandas.to_datetime("2024-01-01") + pandas.to_timedelta(np.arange(300), "D")
    columns = {
        "a": np.where(np.arange(300) % 9, table["x"][:, 0], np.nan),
        "kind": table["two"],
        "day": days,
    }
    frame = pandas.DataFrame(columns | {"time": table["weights"] / 5, "n": table["count"]})
    data, saved = tmp_path / "d.csv", tmp_path / "m.json"
    frame.to_csv(data, index=False)
    command(
        "fit", data, *"--loss poisson --offset time --missing mean --degree 2 -o".split(), saved
    )
    expected = pandas.read_csv(io.StringIO(command("predict", saved, data))).prediction
    zoned = frame.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    others = [frame.assign(day=zoned), frame.assign(day=frame.day.dt.date), pandas.read_csv(data)]
    for form in (frame, polars.read_csv(data, try_parse_dates=True), *others):
        assert_allclose(schuss.load(saved).predict(form), expected)
    with pytest.warns(UserWarning, match="maybe"):
        schuss.load(saved).predict(frame.assign(kind="maybe"))
    with pytest.raises(ValueError, match="'time'"):
        schuss.load(saved).predict(frame.drop(columns="time"))


def test_names_that_only_count_up_still_match(table, tmp_path):
    frame = pandas.DataFrame(table["x"], columns=["c1", "c2", "c3", "c4", "c5"])
    model = schuss.Lasso(0.1, warm_start=True).fit(frame.add_prefix("own"), table["amount"])
    model.fit(table["x"], table["amount"]).save(tmp_path / "m.json")
    for given in (frame[frame.columns[::-1]], table["x"]):
        assert_allclose(schuss.load(tmp_path / "m.json").predict(given), model.predict(table["x"]))


def test_memory_mapped_file_that_is_rewritten_during_a_fit_is_an_error(tmp_path):
    path = tmp_path / "x.npy"
    x = np.random.default_rng(0).normal(size=(50, 3))
    np.save(path, x)
    os.utime(path, (0, 0))
    mapped = np.load(path, mmap_mode="r")
    expected = schuss.Ridge().fit(x, x[:, 0]).coef_
    assert_allclose(schuss.Ridge().fit(mapped, x[:, 0]).coef_, expected)

    class RewritingRidge(schuss.Ridge):
        def _solve(self, *arguments):
            np.load(path, mmap_mode="r+")[:25] = 0
            return super()._solve(*arguments)

    with pytest.raises(ValueError, match="x.npy was modified during the fit"):
        RewritingRidge().fit(mapped, x[:, 0])


def test_f32_fractions_that_sum_to_one_are_collinear():
    random = np.random.default_rng(1)
    exact = random.dirichlet([1, 1, 1, 1], 300)
    y = exact @ [1, 2, 3, 4] + random.normal(size=300)
    actual = schuss.LinearRegression().fit(exact.astype(np.float32), y)
    expected = schuss.LinearRegression().fit(exact, y)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-4)
