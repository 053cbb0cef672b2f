"""Export the benchmarks' models to ONNX: ResNet-50, BERT-base and ViT-B/16, with seeded random weights.

It needs torch, torchvision and transformers, and no network. Speed does not depend on what the weights are.
"""

import argparse
from pathlib import Path

import torch
import torchvision
from transformers import BertConfig, BertModel


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig(attn_implementation="eager"))

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).pooler_output


def image_model(name: str) -> torch.nn.Module:
    model = torchvision.models.get_model(name)
    if name.startswith("vit"):
        torch.nn.init.normal_(
            model.heads.head.weight, std=0.02
        )  # it starts at zero, which would hide any error
    return model


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    batch = {0: torch.export.Dim("batch")}
    if name == "bert":
        model, output = Bert(), "pooled"
        inputs = {
            "input_ids": torch.randint(1000, (2, 128)),
            "attention_mask": torch.ones(2, 128, dtype=torch.int64),
        }
        axes = batch | {1: torch.export.Dim("sequence", max=512)}
    else:
        model, output = image_model({"vit": "vit_b_16"}.get(name, name)), "logits"
        inputs, axes = {"pixel_values": torch.randn(2, 3, 224, 224)}, batch
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        folder / f"{name}.onnx",
        input_names=list(inputs),
        output_names=[output],
        dynamic_shapes=[axes] * len(inputs),
        opset_version=20,
        verbose=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=["resnet50", "bert", "vit"])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for model_name in options.models:
        export(model_name, options.folder)
