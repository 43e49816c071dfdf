"""Writes an ONNX graph one operator at a time.

torch's exporters cannot follow our decoder: its steps write into buffers, and its loop ends on
its own output.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

FLOAT, INT, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
DOUBLE = TensorProto.DOUBLE
END_OF_AXIS = 2**62
Value = str  # a tensor's name in the graph

_OPSET, _IR_VERSION = 17, 8  # the oldest that have LayerNormalization


class Builder:
    """`builder.Add(x, 1.0)` adds that operator and returns its output.

    Operands are values, or else tensors, numbers and lists, which become constants.
    Keywords are the operator's attributes.
    """

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._numbers = count()

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return lambda *operands, **attributes: self.node(operator, operands, 1, **attributes)[0]

    def node(
        self, operator: str, operands: Sequence[Any], num_outputs: int, **attributes: Any
    ) -> list[Value]:
        outputs = [self._name() for _ in range(num_outputs)]
        inputs = [x if isinstance(x, Value) else self.constant(x) for x in operands]
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def length(self, x: Value) -> Value:
        """Of the first axis, as a scalar."""
        return self.Gather(self.Shape(x), 0)

    def cut(self, x: Value, start: Value | int, end: Value | int = END_OF_AXIS) -> Value:
        """x[start:end]."""
        return self.Slice(x, self.Reshape(start, [1]), self.Reshape(end, [1]))

    def keep(self, x: Value, mask: Value) -> Value:
        """x[mask]."""
        return self.Compress(x, mask, axis=0)

    def loop(
        self,
        most_rounds: Value,
        state: Sequence[tuple[int, Any]],
        body: Callable[..., Sequence[Value]],
        num_stacked: int = 0,
    ) -> list[Value]:
        """state: the type and first value of each variable that the rounds pass on.

        `body(*state)` returns whether to go on, the next state, and `num_stacked` float tensors.
        The result is the last state, then each of those tensors stacked over the rounds.
        """
        types = [kind for kind, _ in state]
        outer, self._nodes = self._nodes, []
        names = [self._name() for _ in state]
        results = [self.Identity(x) for x in body(*names)]
        inputs = [_declare(self._name(), INT, []), _declare(self._name(), BOOL, [])]
        inputs += map(_declare, names, types)
        outputs = list(map(_declare, results, [BOOL, *types, *[FLOAT] * num_stacked]))
        graph = helper.make_graph(self._nodes, self._name(), inputs, outputs)
        self._nodes = outer
        operands = [most_rounds, True, *(first for _, first in state)]
        return self.node("Loop", operands, len(state) + num_stacked, body=graph)

    def model(
        self, inputs: dict[str, tuple[int, list[Any]]], output: Value, shape: list[Any]
    ) -> onnx.ModelProto:
        """inputs: each one's type and shape, by name."""
        nodes = [*self._nodes, helper.make_node("Identity", [output], ["output"])]
        declared = [_declare(name, *form) for name, form in inputs.items()]
        outputs = [_declare("output", FLOAT, shape)]
        return helper.make_model(
            helper.make_graph(nodes, "voice", declared, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="lightning-tts",
        )

    def constant(self, content: Any) -> Value:
        """For an operand that is used twice, and should be stored once."""
        array = np.asarray(content.detach().cpu() if isinstance(content, Tensor) else content)
        if array.dtype != bool:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, self._name()))
        return self._constants[-1].name

    def _name(self) -> str:
        return f"v{next(self._numbers)}"


def _declare(name: str, kind: int, shape: list[Any] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)
