"""Each built-in learner against its scikit-learn equivalent, boosted through the adapter.

python benchmarks/learners.py speed [--only Linear] [--objective logistic] [--turns 3]
python benchmarks/learners.py accuracy DIRECTORY
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import optax
import tasks
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import fgb
from fgb.learners import MLP, BestOf, Kernel, Linear, Splines, Trees, as_learner

N_ROWS, N_FEATURES = 100_000, 28
N_STEPS = N_ROWS // 128
LOSSES = {"squared": "squared", "logistic": "log_loss"}

# Ours, theirs, the rounds and the learning rate. Both of a pair are of one size.
PAIRS = {
    "Linear": (Linear(), Ridge(), 50, 0.1),
    "Splines": (
        Splines(componentwise=False),
        make_pipeline(
            SplineTransformer(n_knots=22, knots="quantile", sparse_output=True), Ridge(alpha=300)
        ),
        20,
        0.2,
    ),
    "Kernel": (
        Kernel(),
        make_pipeline(Nystroem(gamma=1 / (2 * N_FEATURES), n_components=500), Ridge()),
        20,
        0.2,
    ),
    # One pass over the rows in each round, which is the least that scikit-learn makes.
    "MLP": (
        MLP(optimizer=optax.adam(optax.linear_schedule(0.01, 0, N_STEPS)), n_steps=N_STEPS),
        MLPRegressor(
            hidden_layer_sizes=(32, 32), batch_size=128, learning_rate_init=0.003, max_iter=1
        ),
        20,
        0.2,
    ),
}


def speed(names: list[str], objective: str, n_turns: int) -> None:
    """Whole fits, with the preparation of features, after a fit of one round that compiles."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    task, loss = tasks.synthetic(objective, N_ROWS, N_FEATURES), LOSSES[objective]
    X = task.X.astype(float)

    def measure(learner, n_rounds, rate):
        model = fgb.FGBRegressor(
            loss,
            learner=as_learner(learner),
            n_estimators=n_rounds,
            learning_rate=rate,
            verbose=False,
        )
        start = time.perf_counter()
        model.fit(X, task.y)
        seconds = time.perf_counter() - start
        return seconds, fgb.risk(
            loss, task.y_test[:20_000], model.predict_raw(task.X_test[:20_000])
        )

    print(f"{task.name}\n| learner | rounds | seconds | theirs | ratio | test risk | theirs |")
    for name in names:
        ours, theirs, n_rounds, rate = PAIRS[name]
        measure(ours, 1, rate)
        turns = [[measure(one, n_rounds, rate) for one in (ours, theirs)] for _ in range(n_turns)]
        (seconds, risk), (their_seconds, their_risk) = np.median(turns, axis=0)
        print(
            f"| {name} | {n_rounds} | {seconds:.2f} | {their_seconds:.2f} "
            f"| {their_seconds / seconds:.1f} | {risk:.4f} | {their_risk:.4f} |",
            flush=True,
        )


def accuracy(directory: Path) -> None:
    """Default settings on kin8nm, a smooth function of eight angles on which trees are weak."""
    task = tasks.real(directory, "uci_kin8nm", "squared")
    print("| learner | rounds | test RMSE |")
    for name, learner in {
        "Trees()": Trees(),
        "Linear()": Linear(),
        "Splines()": Splines(),
        "Kernel()": Kernel(),
        "Kernel(2000)": Kernel(2000),
        "MLP()": MLP(),
        "BestOf([Trees(), Kernel(), MLP()])": BestOf([Trees(), Kernel(), MLP()]),
    }.items():
        model = fgb.FGBRegressor(learner=learner, verbose=False).fit(task.X, task.y)
        error = np.sqrt(np.mean((model.predict(task.X_test) - task.y_test) ** 2))
        print(f"| `{name}` | {model.n_estimators_} | {error:.4f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    timed = commands.add_parser("speed")
    timed.add_argument("--only", nargs="+", choices=PAIRS, default=list(PAIRS))
    timed.add_argument("--objective", choices=LOSSES, default="squared")
    timed.add_argument("--turns", type=int, default=1, help="the median is reported")
    commands.add_parser("accuracy").add_argument("directory", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "speed":
        speed(arguments.only, arguments.objective, arguments.turns)
    else:
        accuracy(arguments.directory)
