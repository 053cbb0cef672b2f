"""Inputs for an engine whose graph is not at hand."""

import numpy as np

from tritonpack.engine.facts import EngineFacts
from tritonpack.engine.profiles import usual_shapes
from tritonpack.model.arrays import Arrays, numpy_type
from tritonpack.model.samples import Sampler


def generate_inputs(facts: EngineFacts, batch_size: int | None) -> Arrays:
    """At the first profile's usual shapes. Integers stay at 0 and 1, which fit any table."""
    inputs, profile = facts.signature.inputs, facts.profiles[0]
    shapes = usual_shapes(profile, batch_size)
    sized = [one.model_copy(update={"shape": shapes[one.name]}) for one in inputs if not one.is_shape_tensor]
    indices = {one.name: 2 for one in sized if one.dtype.startswith("INT") and "mask" not in one.name.lower()}
    values = {
        one.name: np.array(profile[one.name].opt, numpy_type(one.dtype))
        for one in inputs
        if one.is_shape_tensor
    }
    return Sampler(sized, indices).generate({}) | values
