"""A `Model` as a document, and back."""

from typing import Any

import numpy as np

from fgb.data.literals import to_literal
from fgb.data.schema import Field, Schema
from fgb.model.additive import Model, Predictor, Term
from fgb.model.file.entries import Entry
from fgb.model.file.learners import (
    MOST_COLUMNS,
    Layout,
    read_encoder,
    read_predictor,
    write_encoder,
    write_predictor,
)
from fgb.model.links import Link, NamedLink, Parameters, TabulatedLink
from fgb.model.parts import Picked
from fgb.model.trees import Tree

MOST_ROUNDS = 1_000_000


def write_model(model: Model) -> dict[str, Any]:
    names, fields = model.schema.names, model.schema.fields
    return {
        "names": None if names is None else to_literal(list(names)),
        "columns": [_write_field(field) for field in fields],
        "start": np.asarray(model.start, float),
        "start_parameters": _write_parameters(model.start_parameters),
        "outputs": model.outputs,
        "link": _write_link(model.link),
        "distribution": model.distribution,
        # Before the encoder, because a foreign learner is best named by its predictor.
        "terms": [_write_term(term) for term in model.terms],
        "encoder": write_encoder(model.encoder),
    }


def read_model(entry: Entry) -> Model:
    fields = tuple(map(_read_field, entry["columns"].items(MOST_COLUMNS)))
    entry["columns"].require(fields, "not be empty")
    names = entry["names"].optional(Entry.labels)
    entry["names"].require(names is None or len(names) == len(fields), "have one name a column")
    start = entry["start"].floats()
    entry["start"].require(start.ndim <= 1 and start.size, "be one number, or one an output")
    outputs = entry["outputs"].optional(Entry.texts)
    entry["outputs"].require(outputs is None or len(outputs) == start.size, "name each output")
    encoder = read_encoder(entry["encoder"], len(fields))
    layout = Layout(encoder, len(fields), start.shape)
    terms = tuple(_read_term(term, layout) for term in entry["terms"].items(MOST_ROUNDS))
    return Model(
        Schema(names, fields),
        encoder,
        start if start.ndim else float(start),
        _read_link(entry["link"], start.shape, terms),
        terms,
        outputs,
        entry["distribution"].optional(Entry.text),
        entry["start_parameters"].optional(_read_parameters),
    )


def _write_field(field: Field) -> dict[str, Any]:
    if field.categories:
        return {"kind": "category", "categories": to_literal(list(field.categories))}
    return {"kind": "empty" if field.is_empty else "time" if field.is_time else "number"}


def _read_field(entry: Entry) -> Field:
    if (kind := entry["kind"].choice(["number", "time", "category", "empty"])) == "category":
        categories = entry["categories"].labels()
        entry.require(all(c is not None and c == c for c in categories), "have no missing category")
        return Field(categories)
    return Field(is_time=kind == "time", is_empty=kind == "empty")


def _write_term(term: Term) -> dict[str, Any]:
    return {
        "predictor": write_predictor(term.predictor),
        "steps": np.asarray(term.steps, float),
        "cover": np.asarray(term.cover, float) if _count_leaves(term.predictor) else None,
        "parameters": _write_parameters(term.parameters),
    }


def _read_term(entry: Entry, layout: Layout) -> Term:
    predictor, cover = read_predictor(entry["predictor"], layout), None
    if n_leaves := _count_leaves(predictor):
        steps = entry["steps"].floats((n_leaves, *layout.outputs))
        cover = entry["cover"].floats((n_leaves,))
        entry["cover"].require(cover.min() >= 0, "not be negative")
    else:
        steps = entry["steps"].floats()
        entry["steps"].require(steps.shape in ((1,), (1, *layout.outputs)), "be one multiplier")
    return Term(predictor, steps, cover, entry["parameters"].optional(_read_parameters))


def _count_leaves(predictor: Predictor) -> int:
    """Zero for a predictor that gives values."""
    if isinstance(predictor, Picked):
        return _count_leaves(predictor.predictor)
    return len(predictor.leaf) + 1 if isinstance(predictor, Tree) else 0


def _write_parameters(parameters: Parameters | None) -> Parameters | None:
    return {name: np.asarray(value, float) for name, value in (parameters or {}).items()} or None


def _read_parameters(entry: Entry) -> Parameters:
    return {name: value.floats() for name, value in entry.members().items()}


def _write_link(link: Link) -> dict[str, Any]:
    if isinstance(link, TabulatedLink):
        return {"kind": "table", "scores": link.scores, "probabilities": link.probabilities}
    if isinstance(link.name, tuple):
        return {"kind": "each", "names": link.name}
    return {"kind": "named", "name": link.name}


def _read_link(entry: Entry, outputs: tuple[int, ...], terms: tuple[Term, ...]) -> Link:
    kind = entry["kind"].choice(["named", "each", "table"])
    if kind == "table":
        scores = entry["scores"].floats((None,))
        entry["scores"].require(len(scores) and (scores[1:] >= scores[:-1]).all(), "ascend")
        return TabulatedLink(scores, entry["probabilities"].floats(scores.shape))
    if kind == "each":
        names = entry["names"].texts()
        entry["names"].require((len(names),) == outputs, "have one name an output")
        return NamedLink(names)
    name = entry["name"].text()
    entry.require(outputs or name not in ("softmax", "sorted"), "suit a single score")
    if name == "ordinal":
        shapes = {np.shape((term.parameters or {}).get("cuts", 0.0)) for term in terms}
        has_cuts = len(shapes) == 1 and len(shapes.pop()) == 1
        entry.require(has_cuts and not outputs, "have one score, and as many `cuts` in every term")
    return NamedLink(name)
