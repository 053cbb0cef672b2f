"""Small ONNX models, written in ONNX's text syntax."""

import onnx

ADD_SUB = """(int32[batch,16] INPUT0, int32[batch,16] INPUT1)
    => (int32[batch,16] OUTPUT0, int32[batch,16] OUTPUT1) {
    OUTPUT0 = Add(INPUT0, INPUT1)
    OUTPUT1 = Sub(INPUT0, INPUT1)
}"""


def scale(factor):
    return f"(float[batch,4] x) => (float[batch,4] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"


def parse_model(graph, opsets='"": 18', ir_version=9):
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]> graph {graph}")


def write_model(path, graph, **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse_model(graph, **header), path)
    return path
