"""The mean of each text's token vectors, without its padding, scaled to length 1."""

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests):
        return [triton.InferenceResponse([triton.Tensor("embedding", pool(request))]) for request in requests]


def pool(request):
    tokens = triton.get_input_tensor_by_name(request, "last_hidden_state").as_numpy()
    mask = triton.get_input_tensor_by_name(request, "attention_mask").as_numpy()
    total = np.einsum("btd,bt->bd", tokens, mask.astype(np.float32))
    return total / np.linalg.norm(total, axis=1, keepdims=True)
