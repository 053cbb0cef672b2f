"""Export the benchmarks' models to ONNX: ResNet-50, BERT-base and ViT-B/16, with seeded random weights.

Speed does not depend on what the weights are, but accuracy does, so `resnet18` has timm's trained ones, and real
samples. It needs torch, torchvision, transformers, timm and scikit-learn.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from sklearn.datasets import load_sample_images
from torchvision import transforms
from transformers import BertConfig, BertModel

IMAGE_MEAN, IMAGE_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig(attn_implementation="eager"))

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).pooler_output


def image_model(name: str, folder: Path) -> torch.nn.Module:
    if name == "resnet18":
        save_photographs(folder / "resnet18.npz")
        return timm.create_model("resnet18.a1_in1k", pretrained=True)
    model = torchvision.models.get_model(name)
    if name.startswith("vit"):
        torch.nn.init.normal_(
            model.heads.head.weight, std=0.02
        )  # it starts at zero, which would hide any error
    return model


def save_photographs(path: Path) -> None:
    """32 crops of the photographs that come with scikit-learn."""
    steps = [
        transforms.ToTensor(),
        transforms.RandomResizedCrop(224),
        transforms.Normalize(IMAGE_MEAN, IMAGE_STD),
    ]
    crops = [
        transforms.Compose(steps)(image.copy()) for image in load_sample_images().images for _ in range(16)
    ]
    np.savez(path, pixel_values=torch.stack(crops).numpy())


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
        model, output = image_model({"vit": "vit_b_16"}.get(name, name), folder), "logits"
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
