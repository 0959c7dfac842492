"""One gradient step of least squares, `w -= rate * (X @ w - y) @ X`, in each peer.

Run as `steps.py DEVICE PEER ROWS COLUMNS`, it prints the seconds of a warm step. With batch sizes
after that, it prints those of a shuffled mini-batch step in PyTorch for each. A sparse peer
takes the entries of a row there. Each peer gets a process of its own, so that none holds a device
or its memory while another is timed.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

STEPS = 10
"""Steps in one timed call, which ends by waiting for the device."""

RATE = 1e-9

Run = Callable[[], object]


def eager(xp: Any, x: Any, y: Any) -> Run:
    """The steps, in any library with NumPy's operators."""
    w = xp.zeros_like(x[0])

    def run() -> None:
        for _ in range(STEPS):
            w[:] -= RATE * ((x @ w - y) @ x)

    return run


def numpy_cpu(rows: int, columns: int) -> Run:
    import numpy

    random = numpy.random.default_rng(0)
    x = random.standard_normal((rows, columns), dtype=numpy.float32)
    return eager(numpy, x, random.standard_normal(rows, dtype=numpy.float32))


def jax_on(platform: str, rows: int, columns: int) -> Run:
    import jax

    with jax.default_device(jax.devices(platform)[0]):
        x = jax.random.normal(jax.random.key(0), (rows, columns))
        y = jax.random.normal(jax.random.key(1), (rows,))

    def steps(x: Any, y: Any) -> Any:
        def step(_: int, w: Any) -> Any:
            return w - RATE * ((x @ w - y) @ x)

        return jax.lax.fori_loop(0, STEPS, step, x[0] * 0)

    jitted = jax.jit(steps)
    return lambda: jitted(x, y).block_until_ready()


def replayed(steps: Run) -> Run:
    """PyTorch's `steps` as a CUDA graph."""
    import torch

    # cuBLAS must have run once, on a side stream, before a capture.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        steps()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        steps()
    return lambda: (graph.replay(), torch.cuda.synchronize())


def torch_gpu(rows: int, columns: int) -> Run:
    import torch

    x, y = torch.randn(rows, columns, device="cuda"), torch.randn(rows, device="cuda")
    return replayed(eager(torch, x, y))


def torch_batches(rows: int, columns: int, batch: int) -> Run:
    import torch

    x, y = torch.randn(rows, columns, device="cuda"), torch.randn(rows, device="cuda")
    order, w = torch.randint(rows, (STEPS, batch), device="cuda"), torch.zeros_like(x[0])

    def steps() -> None:
        for step in range(STEPS):
            chosen = x[order[step]]
            w.sub_((chosen @ w - y[order[step]]) @ chosen, alpha=RATE)

    return replayed(steps)


def cupy_gpu(rows: int, columns: int) -> Run:
    import cupy

    x = cupy.random.standard_normal((rows, columns), dtype=cupy.float32)
    steps = eager(cupy, x, cupy.random.standard_normal(rows, dtype=cupy.float32))
    # CuPy refuses cuBLAS calls during a graph capture, so its steps are queued one by one.
    return lambda: (steps(), cupy.cuda.Device().synchronize())


def zipf(rows: int, columns: int, entries: int) -> tuple[Any, Any]:
    """X and Xᵀ in CSR, drawn as `schuss bench --sparse` draws its rows."""
    import numpy

    random = numpy.random.default_rng(0)
    of_row = numpy.repeat(numpy.arange(rows), random.exponential(entries, rows).astype(int))
    drawn = ((columns + 1.0) ** random.random(len(of_row))).astype(int) - 1
    places = numpy.divmod(numpy.unique(of_row * columns + drawn), columns)

    def csr(line: Any, index: Any, lines: int) -> tuple[Any, Any, Any]:
        starts = numpy.r_[0, numpy.bincount(line, minlength=lines).cumsum()].astype(numpy.int32)
        indices = index[numpy.argsort(line, kind="stable")].astype(numpy.int32)
        return numpy.ones(len(line), numpy.float32), indices, starts

    return csr(places[0], places[1], rows), csr(places[1], places[0], columns)


def sparse_steps(x: Any, transposed: Any, y: Any, w: Any) -> Run:
    """The steps with a second copy for Xᵀr, which is a peer's fastest way."""

    def run() -> None:
        for _ in range(STEPS):
            w[:] -= RATE * (transposed @ (x @ w - y))

    return run


def scipy_sparse(rows: int, columns: int, entries: int) -> Run:
    import numpy
    from scipy.sparse import csr_matrix

    x, transposed = zipf(rows, columns, entries)
    y, w = numpy.ones(rows, numpy.float32), numpy.zeros(columns, numpy.float32)
    return sparse_steps(
        csr_matrix(x, (rows, columns)), csr_matrix(transposed, (columns, rows)), y, w
    )


def torch_sparse(rows: int, columns: int, entries: int) -> Run:
    import torch

    def csr(arrays: Any, shape: tuple[int, int]) -> Any:
        values, indices, starts = map(torch.from_numpy, arrays)
        return torch.sparse_csr_tensor(starts, indices, values, shape).cuda()

    x, transposed = zipf(rows, columns, entries)
    y, w = torch.ones(rows, device="cuda"), torch.zeros(columns, device="cuda")
    steps = sparse_steps(csr(x, (rows, columns)), csr(transposed, (columns, rows)), y, w)
    return lambda: (steps(), torch.cuda.synchronize())


def cupy_sparse(rows: int, columns: int, entries: int) -> Run:
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    x, transposed = (tuple(map(cupy.asarray, arrays)) for arrays in zipf(rows, columns, entries))
    y, w = cupy.ones(rows, cupy.float32), cupy.zeros(columns, cupy.float32)
    steps = sparse_steps(
        csr_matrix(x, (rows, columns)), csr_matrix(transposed, (columns, rows)), y, w
    )
    return lambda: (steps(), cupy.cuda.Device().synchronize())


SPARSE_PEERS: dict[str, dict[str, Callable[[int, int, int], Run]]] = {
    "cpu": {"SciPy": scipy_sparse},
    "gpu": {"PyTorch CSR": torch_sparse, "CuPy CSR": cupy_sparse},
}

PEERS: dict[str, dict[str, Callable[[int, int], Run]]] = {
    "cpu": {"NumPy": numpy_cpu, "JAX": lambda rows, columns: jax_on("cpu", rows, columns)},
    "gpu": {
        "PyTorch": torch_gpu,
        "JAX": lambda rows, columns: jax_on("gpu", rows, columns),
        "CuPy": cupy_gpu,
    },
}


def median_seconds(run: Run, repeats: int = 5) -> float:
    """The median time of `run`, after one call to warm it up."""
    run()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


if __name__ == "__main__":
    device, peer = sys.argv[1:3]
    rows, columns, *more = map(int, sys.argv[3:])
    runs: Iterable[Run] = (torch_batches(rows, columns, batch) for batch in more)
    if peer in SPARSE_PEERS[device]:
        runs = [SPARSE_PEERS[device][peer](rows, columns, more[0])]
    elif not more:
        runs = [PEERS[device][peer](rows, columns)]
    for run in runs:
        print(median_seconds(run) / STEPS)
