"""Time `explain` against LightGBM's `pred_contrib`, on the same trees.

    python benchmarks/explaining.py [--threads 2]

Each model is exported to LightGBM, so both do the same job, and the table shows that they agree.
"""

import argparse
import time
import timeit
from functools import partial

import lightgbm
import numpy as np
from tasks import synthetic

import fgb

CASES = [(3, 100, 1000), (6, 100, 1000), (12, 20, 100)]  # depth, trees and rows to explain


def seconds(call) -> float:
    return min(timeit.repeat(call, number=1, repeat=5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    task = synthetic("squared", 50_000)
    X = task.X_test.astype(float)
    fgb.FGBRegressor(n_estimators=1).fit(task.X, task.y).explain(X[:1])  # Compiles.

    print("| Depth | Trees | Leaves a tree | Rows | fgb, ms | LightGBM, ms | Ratio | Largest gap |")
    print("|---|---|---|---|---|---|---|---|")
    for depth, n_trees, n_rows in CASES:
        trees = fgb.learners.Trees(max_depth=depth)
        model = fgb.FGBRegressor(learner=trees, n_estimators=n_trees, n_jobs=threads)
        model.fit(task.X, task.y)
        booster = lightgbm.Booster(model_str=fgb.export.to_lightgbm(model))
        leaves = np.mean([len(tree.leaf) + 1 for tree in model.model_.trees])
        start = time.perf_counter()
        model.explain(X[:1])
        first_call = time.perf_counter() - start
        for label, rows in (("1, first call", X[:1]), ("1", X[:1]), (f"{n_rows:,}", X[:n_rows])):
            contributions = partial(booster.predict, rows, pred_contrib=True, num_threads=threads)
            gap = np.abs(model.explain(rows).values - contributions()[:, :-1]).max()
            ours = first_call if "first" in label else seconds(partial(model.explain, rows))
            theirs = seconds(contributions)
            times = f"{1e3 * ours:.2f} | {1e3 * theirs:.2f} | {theirs / ours:.1f}"
            print(f"| {depth} | {n_trees} | {leaves:.0f} | {label} | {times} | {gap:.0e} |")


if __name__ == "__main__":
    main()
