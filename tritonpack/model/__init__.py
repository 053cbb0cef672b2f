"""ONNX models: their signature, sample inputs, reference answers and how answers are compared."""
