"""Writes simple.onnx: the sum and the difference of two lists of 16 integers."""

from pathlib import Path

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
simple (int32[batch, 16] INPUT0, int32[batch, 16] INPUT1)
    => (int32[batch, 16] OUTPUT0, int32[batch, 16] OUTPUT1) {
    OUTPUT0 = Add(INPUT0, INPUT1)
    OUTPUT1 = Sub(INPUT0, INPUT1)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), Path(__file__).with_name("simple.onnx"))
