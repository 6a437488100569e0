"""Two ways to repeat the round: a Python loop for host learners, `lax.scan` for traceable ones."""

from functools import partial

import jax
import numpy as np
from jax import lax

from fgb.arrays import Array
from fgb.boosting.round import Carry, Method, Outcome, Problem, boost_round
from fgb.rows import DeviceRows, HostRows


def loop_rounds(
    method: Method, problem: Problem, carry: Carry, rates: Array, seeds: Array, threads: int
) -> tuple[Carry, list[Outcome]]:
    rows, outcomes = HostRows(threads), []
    for rate, seed in zip(rates, seeds, strict=True):
        carry, outcome = boost_round(method, rows, problem, carry, rate, seed)
        outcomes.append(outcome)
    return carry, outcomes


def scan_rounds(
    method: Method, problem: Problem, carry: Carry, rates: Array, seeds: Array
) -> tuple[Carry, list[Outcome]]:
    carry, stacked = _scan(method, problem, carry, rates, seeds)
    columns, structure = jax.tree.flatten(jax.device_get(stacked))
    return carry, [
        jax.tree.unflatten(structure, [np.asarray(column[k]) for column in columns])
        for k in range(len(rates))
    ]


@partial(jax.jit, static_argnums=0)
def _scan(
    method: Method, problem: Problem, carry: Carry, rates: Array, seeds: Array
) -> tuple[Carry, Outcome]:
    one_round = partial(boost_round, method, DeviceRows(), problem)
    return lax.scan(lambda carry, settings: one_round(carry, *settings), carry, (rates, seeds))
