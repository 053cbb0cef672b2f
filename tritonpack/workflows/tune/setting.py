"""The three values that are tuned, and which of them a model may take."""

import math
from dataclasses import dataclass

from tritonpack.records import Record
from tritonpack.repository.config import Config, schema
from tritonpack.repository.generate import fit_cuda_graphs

_INSTANCE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
_BATCH_SIZES = (1, 2, 4, *(size << shift for shift in range(14) for size in (8, 12)))
_DELAY_SHARES = (0, 0.02, 0.08, 0.15)
"""Of the latency budget."""


class Setting(Record):
    instances: int
    max_batch_size: int
    queue_delay_us: int

    @classmethod
    def of(cls, config: Config) -> "Setting":
        return cls(
            instances=max(1, config.instance_group[0].count) if config.instance_group else 1,
            max_batch_size=config.max_batch_size,
            queue_delay_us=config.dynamic_batching.max_queue_delay_microseconds,
        )

    @property
    def items_that_fill(self) -> int:
        """With this many in flight each instance gets a full batch, which skips the delay. 0 without one."""
        return self.instances * self.max_batch_size if self.queue_delay_us else 0

    def applied_to(self, base: Config) -> Config:
        config = schema.ModelConfig()
        config.CopyFrom(base)
        (
            config.instance_group[0] if config.instance_group else config.instance_group.add()
        ).count = self.instances
        if config.HasField("dynamic_batching"):
            config.dynamic_batching.max_queue_delay_microseconds = self.queue_delay_us
        if self.max_batch_size != base.max_batch_size:
            _limit_batches(config, self.max_batch_size)
        return config

    def __str__(self) -> str:
        instances = f"{self.instances} instance{'s' * (self.instances > 1)}"
        if not self.max_batch_size:
            return instances
        delay = f"{self.queue_delay_us / 1000:g} ms" if self.queue_delay_us else "no"
        return f"{instances}, batches up to {self.max_batch_size}, {delay} delay"


@dataclass(frozen=True)
class Limits:
    most_instances: int
    smallest_batch: int
    largest_batch: int


Space = dict[str, list[int]]
"""For each field of a `Setting`, its values in rising order."""


def search_space(config: Config, limits: Limits, budget_ms: float) -> Space:
    """Batching stays off where it is off, since nothing here proves it safe."""
    space: Space = {name: [] for name in ("instances", "queue_delay_us", "max_batch_size")}
    if len(config.instance_group) <= 1:
        space["instances"] = [count for count in _INSTANCE_COUNTS if count <= limits.most_instances]
    if config.HasField("dynamic_batching") and config.max_batch_size > 1:
        space["queue_delay_us"] = delays_within(budget_ms)
        space["max_batch_size"] = [
            size for size in _BATCH_SIZES if limits.smallest_batch <= size <= limits.largest_batch
        ]
    default = Setting.of(config)
    return {name: sorted({*values, getattr(default, name)}) for name, values in space.items()}


def delays_within(budget_ms: float) -> list[int]:
    return [int(float(f"{1000 * budget_ms * share:.2g}")) for share in _DELAY_SHARES]


def round_size(items: float) -> int:
    """The nearest of 1 to 8, 10, 12, 16, 20, 24 and so on to 64, and then of eight sizes in each doubling."""
    step = 1 if items < 8 else 2 if items < 12 else max(4, 2 ** int(math.log2(items)) // 8)
    return step * round(items / step)


def _limit_batches(config: Config, limit: int) -> None:
    """Triton refuses a config that names a batch above its limit anywhere."""
    if config.HasField("dynamic_batching"):
        preferred = config.dynamic_batching.preferred_batch_size
        # Triton reports the limit itself as the preferred size of a config that names none.
        preferred[:] = [
            size for size in preferred if size <= limit and list(preferred) != [config.max_batch_size]
        ]
    config.max_batch_size = limit
    for sample in config.model_warmup:
        sample.batch_size = min(sample.batch_size, limit)
    fit_cuda_graphs(config)
