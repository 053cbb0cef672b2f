"""The two layouts in which Triton serves TensorRT-LLM, made from NVIDIA's own files."""
