"""Answers from elsewhere: Shapley's definition, onnxruntime and LightGBM."""

import itertools
import math

import lightgbm
import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose

from fgb.export import encode, onnx_inputs, to_lightgbm, to_onnx


def expected_score(term, codes, known):
    """Undo the splits from the last, merging two leaves by the row or else by their covers."""
    tree, cover = term.predictor, term.cover.copy()
    value = np.repeat(term.steps.reshape(len(cover), 1, -1), codes.shape[1], axis=1)
    for split in reversed(range(len(tree.leaf))):
        old, new, feature = tree.leaf[split], split + 1, tree.feature[split]
        cover[old] += cover[new]
        moves = cover[new] / cover[old] if cover[old] else 0.5
        if feature in known:
            moves = np.unpackbits(tree.moved[split], bitorder="little")[codes[feature], None]
        value[old] = (1 - moves) * value[old] + moves * value[new]
    return value[0]


def brute_force(model, X):
    codes, n = model.encoder(model.schema.read(X)), X.shape[1]
    values = np.zeros((*X.shape, np.size(model.start)))
    for size in range(n + 1):
        for known in itertools.combinations(range(n), size):
            worth = sum(expected_score(term, codes, known) for term in model.terms)
            for feature in range(n):
                sign, others = (1, size - 1) if feature in known else (-1, size)
                values[:, feature] += sign * worth / (n * math.comb(n - 1, others))
    return values.reshape(*X.shape, *np.shape(model.start))


def session(model):
    exported = to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def in_onnx(model, X):
    return session(model).run(None, onnx_inputs(model, X))


def in_lightgbm(model, X, **options):
    booster = lightgbm.Booster(model_str=to_lightgbm(model, **options))
    return booster.predict(encode(model, X), num_threads=1)


def assert_same(exported, own):
    assert_allclose(exported, own, rtol=1e-11, atol=1e-13, strict=True)
