"""Optimization profiles, and the shapes that are worth a CUDA graph, from the ranges of a model's dimensions."""

from collections.abc import Collection, Mapping

from tritonpack.engine.facts import Profile
from tritonpack.model.signature import DimRange, ShapeRange, Signature

Ranges = Mapping[str, DimRange]

_WIDE = 2
"""A range is wide if its largest size is more than this many times its usual one."""
_MOST_GRAPHS = 16


def split_ranges(ranges: Ranges, batch_dims: Collection[str]) -> list[Ranges]:
    """TensorRT picks kernels for a profile's usual shape, and those for one request suit no full batch.

    Every profile starts at a batch of 1, so that Triton can use any lower `max_batch_size` with all of them.
    The widest comes first, since a config that lists no profile gets that one.
    """
    wide = [
        name
        for name, sizes in ranges.items()
        if name not in batch_dims and sizes.min < sizes.opt < sizes.max / _WIDE
    ]
    usual = {
        **ranges,
        **{name: ranges[name].model_copy(update={"max": ranges[name].opt}) for name in wide},
    }
    parts: list[Ranges] = [usual]
    for batch in [ranges[name] for name in batch_dims][:1]:
        sizes = sorted({1, batch.opt, batch.max}, reverse=True) if batch.max > _WIDE else [batch.max]
        parts = [usual | dict.fromkeys(batch_dims, DimRange(min=1, opt=size, max=size)) for size in sizes]
    if wide:
        # Triton compares other dimensions wrongly when it chooses, so the ranges must not overlap if that can be had.
        starts = {name: ranges[name].opt + 1 if len(wide) == 1 else ranges[name].min for name in wide}
        long = {name: DimRange(min=starts[name], opt=ranges[name].max, max=ranges[name].max) for name in wide}
        parts.append({**ranges, **long})
    return parts


def make_profile(signature: Signature, ranges: Ranges, values: Mapping[str, ShapeRange]) -> Profile:
    corners = {
        corner: {name: getattr(sizes, corner) for name, sizes in ranges.items()}
        for corner in ("min", "opt", "max")
    }
    return {
        tensor.name: values.get(tensor.name)
        or ShapeRange(**{corner: tensor.sized(sizes) or (1,) for corner, sizes in corners.items()})
        for tensor in signature.inputs
    }


def likely_batch_sizes(limit: int) -> list[int]:
    """Every small size, where launching takes longest beside the work, and then the round ones."""
    round_sizes = sorted(size for shift in range(2, 16) for size in (3 << shift, 4 << shift))
    smaller = [size for size in (*range(1, 9), *round_sizes) if size < limit]
    return [*smaller[: _MOST_GRAPHS - 1], limit]


def usual_shapes(profile: Profile, batch_size: int | None) -> dict[str, tuple[int, ...]]:
    return {name: (batch_size or sizes.opt[0], *sizes.opt[1:]) for name, sizes in profile.items()}
