"""Optimization profiles from the ranges of a model's dimensions."""

from collections.abc import Mapping

from tritonpack.engine.facts import Profile
from tritonpack.model.signature import DimRange, ShapeRange, Signature


def make_profile(
    signature: Signature, ranges: Mapping[str, DimRange], values: Mapping[str, ShapeRange]
) -> Profile:
    corners = {
        corner: {name: getattr(sizes, corner) for name, sizes in ranges.items()}
        for corner in ("min", "opt", "max")
    }
    return {
        tensor.name: values.get(tensor.name)
        or ShapeRange(**{corner: tensor.sized(sizes) or (1,) for corner, sizes in corners.items()})
        for tensor in signature.inputs
    }
