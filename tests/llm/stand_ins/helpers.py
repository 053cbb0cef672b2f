import triton_python_backend_utils as pb
from tokenizers import Tokenizer


def read_tokenizer(folder):
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since tokenizers 1.0


def scalar(request, name):
    tensor = pb.get_input_tensor_by_name(request, name)
    return None if tensor is None else tensor.as_numpy().item()
