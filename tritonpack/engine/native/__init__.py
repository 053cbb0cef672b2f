"""The code that calls TensorRT. It can crash its process, so only a child or Triton's stub imports it."""
