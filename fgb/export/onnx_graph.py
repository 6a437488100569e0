"""Write an ONNX graph as nested calls. This is the only module that needs the onnx package."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fgb.export.columns import unused

try:
    import onnx
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('Exporting to ONNX needs `pip install "fgb[onnx]"`.') from error

_ML = "ai.onnx.ml"
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
_OPSETS = {"": 21, _ML: 5}

ModelProto = onnx.ModelProto
Value = str
"""The name of a tensor in the graph."""


class Graph:
    def __init__(self, input_names: Iterable[str]) -> None:
        self._graph = onnx.GraphProto(name="fgb")
        self._taken = set(input_names)
        self._numbers = itertools.count()

    def __call__(self, operator: str, *inputs: Any, n_results: int = 1, **attributes: Any) -> Value:
        """An operator's first result. Inputs that are not values become constants."""
        names = [x if isinstance(x, Value) else self._constant(x) for x in inputs]
        results = [self._fresh(operator) for _ in range(n_results)]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = onnx.numpy_helper.from_array(value)
        domain = _ML if operator in _ML_OPERATORS else ""
        node = onnx.helper.make_node(operator, names, results, domain=domain, **attributes)
        self._graph.node.append(node)
        return results[0]

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> Value:
        """Declare an input, given the shape of one row."""
        self._graph.input.append(_tensor(name, dtype, shape))
        return name

    def output(self, name: str, value: Value, dtype: Any, shape: Sequence[int]) -> None:
        name = unused(name, self._taken)
        self._graph.node.append(onnx.helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_tensor(name, dtype, shape))

    def finish(self, metadata: dict[str, str]) -> ModelProto:
        opsets = [onnx.helper.make_opsetid(*pair) for pair in _OPSETS.items()]
        # The oldest version that will do: runtimes refuse any that is newer than they are.
        model = onnx.helper.make_model_gen_version(
            self._graph, opset_imports=opsets, producer_name="fgb"
        )
        onnx.helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: Any) -> Value:
        name = self._fresh("constant")
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _fresh(self, kind: str) -> Value:
        return unused(f"{kind}{next(self._numbers)}", self._taken)


def _tensor(name: str, dtype: Any, shape: Sequence[int]) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, element, ["rows", *shape])
