"""Files of every version open, and mean what docs/saving.md says. Never rewrite these files."""

import numpy as np
import pytest
from scipy import special
from scipy.interpolate import BSpline

import fgb
from tests.saving.specimens import CATEGORIES, FILES, rows_for, unpack


def with_arrays(value, content):
    if isinstance(value, list):
        return [with_arrays(item, content) for item in value]
    if not isinstance(value, dict):
        return value
    if "offset" in value:
        return np.ndarray(value["shape"], value["type"], content, value["offset"])
    return {key: with_arrays(item, content) for key, item in value.items()}


def encode(encoder, row):
    """One row's features. This and the next two functions follow the manual, and nothing else."""
    match encoder:
        case {"kind": "bins", "counts": counts, "edges": edges}:
            own = np.split(edges, np.cumsum(counts)[:-1])
            return [0 if np.isnan(x) else 1 + (e < x).sum() for x, e in zip(row, own, strict=True)]
        case {"kind": "landmarks", "basis": basis, "points": points, "gamma": gamma}:
            return np.r_[1, np.exp(-gamma * ((encode(basis, row) - points) ** 2).sum(axis=1))]
        case {"kind": "several", "members": members}:
            return [encode(member, row) for member in members]
    lines, x = encoder["lines"], row[encoder["lines"]["column"]]
    x = np.select(
        [np.isnan(x), x == -np.inf, x == np.inf], [lines[k] for k in ("fill", "low", "high")], x
    )
    features = [1, *((x - lines["centre"]) / lines["scale"])]
    for block in encoder["blocks"]:
        x = row[block["column"]]
        if block["kind"] == "curve":
            knots = np.pad(block["knots"], 3, "edge")
            x = np.clip(block["fill"] if np.isnan(x) else x, knots[0], knots[-1])
            features += list(BSpline(knots, np.eye(len(knots) - 4), 3)(x))
        else:
            features += [x == level for level in range(block["levels"])]
            features += [np.isnan(x) or 0 < block["levels"] <= x]
    return np.array(features, float)


def addition(predictor, steps, features):
    match predictor:
        case {"kind": "member", "member": member, "predictor": inner}:
            return addition(inner, steps, features[member])
        case {"kind": "linear", "coefficients": coefficients}:
            return steps[0] * (features @ coefficients)
        case {"kind": "network", "layers": layers}:
            for layer in layers:
                units = features @ layer["weights"] + layer["bias"]
                features = np.maximum(units, 0)
            return steps[0] * units
    leaf = 0
    for split, moved in enumerate(predictor["moved"]):
        code = features[predictor["column"][split]]
        if leaf == predictor["leaf"][split] and moved[code // 8] >> code % 8 & 1:
            leaf = split + 1
    return steps[leaf]


def prediction(model, row):
    features, link, z = encode(model["encoder"], row), model["link"], model["start"]
    for term in model["terms"]:
        if term["steps"].any():
            z = z + addition(term["predictor"], term["steps"], features)
    inverses = {
        "identity": np.array,
        "log": np.exp,
        "logit": special.expit,
        "softplus": special.softplus,
        "softmax": special.softmax,
        "sorted": np.sort,
        "ordinal": lambda z: np.diff([0, *special.expit(term["parameters"]["cuts"] - z), 1]),
    }
    if link["kind"] == "table":
        return np.interp(z, link["scores"], link["probabilities"])
    if link["kind"] == "named":
        return inverses[link["name"]](z)
    for name in set(link["names"]):
        shared = np.equal(link["names"], name)
        z[shared] = inverses[name](z[shared])
    return z


def opened(name):
    return fgb.load(next(path for path in FILES if path.match(f"v1/{name}.fgb")))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_file_predicts_as_the_manual_says_and_saves_as_itself(path, tmp_path):
    loaded, document = fgb.load(path), with_arrays(*unpack(path))
    X = rows_for(loaded.model_.schema)
    expected = [prediction(document["model"], row) for row in loaded.model_.schema.read(X)]
    assert np.isfinite(expected).all()
    assert loaded.model_.predict(X) == pytest.approx(np.array(expected))
    assert type(loaded).__name__ == f"Fitted{document['kind'].title()}"
    loaded.save(tmp_path / "again.fgb")
    assert unpack(tmp_path / "again.fgb") == unpack(path)


def test_version_1_holds_every_kind_of_value():
    loaded = opened("everything")
    names, fields = loaded.model_.schema.names, loaded.model_.schema.fields
    assert names == (*CATEGORIES, 'x["é"],\n', 7, ("a", 1), 1.5)
    for field, values in zip(fields, CATEGORIES.values(), strict=False):
        assert {(type(v), v) for v in field.categories} == {(type(v), v) for v in values}
    assert fields[-2].is_time
    assert fields[-1].is_empty
    assert loaded.model_.outputs == tuple("abcdefgh")
    assert loaded.resume_ == {"seed": 3, "best": np.inf, "rates": [0.1, None]}
    assert list(loaded.history_["proof"]) == ["lipschitz"] * 6


def test_version_1_holds_every_kind_of_answer():
    X = rows_for(opened("binary").model_.schema)
    labels = {"binary": [-1, 1], "multiclass": ["a", "b", "é"], "ordinal": ["hi", "lo", "mid"]}
    for name, classes in labels.items():
        likeliest = opened(name).predict_proba(X).argmax(axis=1)
        assert (opened(name).predict(X) == np.take(classes, likeliest)).all()
    assert (opened("multilabel").predict(X) == (opened("multilabel").predict_proba(X) > 0.5)).all()
    assert opened("poisson").predict_distribution(X).family == "poisson"
