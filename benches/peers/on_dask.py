#!/usr/bin/env python3
"""A logistic fit on two local worker processes, against dask-glm, and the cost of a pass."""

import statistics
import time
import warnings
from functools import partial
from typing import Any

import dask.array
import numpy
import schuss
import schuss.dask
from dask_glm.estimators import LogisticRegression
from distributed import Client, LocalCluster, wait
from fits import cost, make_data, standardise
from race import show

ROWS, COLUMNS = 1_200_000, 90


def watched_fit(x: Any, y: Any) -> tuple[Any, list[tuple[float, int, int]]]:
    """The model, and for each round its seconds and a partition's bytes out and back."""
    rounds, ask = [], schuss.dask.Distributed.ask

    def watch(data: Any, requests: list[tuple[int, bytes]]) -> list[bytes]:
        started, answers = time.perf_counter(), ask(data, requests)
        rounds.append((time.perf_counter() - started, len(requests[0][1]), len(answers[0])))
        return answers

    schuss.dask.Distributed.ask = watch  # type: ignore[assignment]
    model = schuss.LogisticRegression(C=numpy.inf).fit(x, y)
    schuss.dask.Distributed.ask = ask  # type: ignore[method-assign]
    return model, rounds


def main() -> None:
    warnings.simplefilter("ignore")
    x, y = make_data(ROWS, COLUMNS, "logistic")
    x = standardise(x).astype(float)
    measure = partial(cost, x, y, "logistic", 0, 0)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):

        def spread(rows: int, parts: int) -> list[Any]:
            def of(values: Any) -> Any:
                pieces = numpy.array_split(values[:rows], parts)
                placed = zip(client.scatter(pieces, hash=False), pieces, strict=True)
                return dask.array.concatenate(
                    [
                        dask.array.from_delayed(future, own.shape, own.dtype)
                        for future, own in placed
                    ]
                )

            arrays = client.persist([of(x), of(y)])
            wait(arrays)
            return list(arrays)

        for parts in (2, 100):
            few = spread(30_000, parts)
            rounds = [watched_fit(*few)[1] for _ in range(2)][-1]
            seconds, out, back = sorted(
                own for own in rounds if 8 * COLUMNS < own[2] < 16 * COLUMNS
            )[1]
            print(
                f"a pass over {parts} tiny partitions: {1e3 * seconds:.1f} ms, "
                f"{out} bytes out and {back} back for each"
            )

        data, results = spread(ROWS, 4), []
        rounds = watched_fit(*data)[1]
        print("bytes out and back in each round:", *(own[1:] for own in rounds))
        models = {f"schuss, {len(rounds)} rounds": schuss.LogisticRegression(C=numpy.inf)}
        models |= {
            f"dask-glm {solver}": LogisticRegression(solver=solver, lamduh=0)
            for solver in ("newton", "lbfgs")
        }
        for name, model in models.items():
            times: list[float] = []
            while len(times) < 3 and sum(times) < 10:
                started = time.perf_counter()
                model.fit(*data)
                times.append(time.perf_counter() - started)
            results.append(
                {
                    "name": name,
                    "seconds": statistics.median(times),
                    "cost": measure(model.intercept_, model.coef_),
                }
            )
        show(f"logistic, {ROWS}x{COLUMNS} f64 in 4 partitions on 2 workers", results)


if __name__ == "__main__":
    main()
