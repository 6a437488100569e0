"""How time and memory grow at ten times the rows, columns, categories or rounds.

    python -m benchmarks.scaling [--only NAME]

Each figure is the larger job's cost over the smaller's, so linear growth is at most about 10.
Time is the least of three runs on one thread. Memory is the peak that `tracemalloc` sees, which
includes NumPy's arrays but not XLA's buffers.
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import fgb

BASE = {"rows": 40_000, "columns": 10, "categories": 2_000, "rounds": 20}
JOBS = {name: (BASE, name) for name in BASE} | {
    "sparse rows": (BASE | {"rows": 10_000, "columns": 200, "categories": 0}, "rows"),
    "sparse columns": (BASE | {"rows": 10_000, "columns": 200, "categories": 0}, "columns"),
}


def data(rows, columns, categories):
    """A frame with one column of strings; or, with no categories, a matrix that is 1% full."""
    rng = np.random.default_rng(0)
    if not categories:
        X = scipy.sparse.random_array((rows, columns), density=0.01, format="csr", rng=rng)
        return X, X @ rng.normal(size=columns)
    X = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    labels = np.char.add("c", rng.integers(categories, size=rows).astype(str))
    return X.assign(label=labels), np.sin(X["x0"]) * X["x1"] + rng.normal(size=rows)


def measure(call):
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"time": min(seconds), "memory": peak}


def costs(path, rounds, **shape):
    X, y = data(**shape)
    model = fgb.FGBRegressor(n_estimators=rounds, n_jobs=1, verbose=False)
    calls = {
        "fit": lambda: model.fit(X, y),
        "save": lambda: model.save(path),
        "load": lambda: fgb.load(path),
        "predict": lambda: model.predict(X),
    }
    return pd.DataFrame({name: measure(call) for name, call in calls.items()}).stack()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=JOBS)
    options = parser.parse_args()

    ratios = {}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.fgb"
        for name, (job, grown) in JOBS.items():
            if options.only in (None, name):
                small = costs(path, **job)
                ratios[name] = costs(path, **job | {grown: 10 * job[grown]}) / small
    print(pd.DataFrame(ratios).T.round(1).to_string())


if __name__ == "__main__":
    main()
