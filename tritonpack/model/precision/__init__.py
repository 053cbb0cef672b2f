"""Reduced precision, written into the ONNX graph: TensorRT 11 and strongly typed builds know no other way."""
