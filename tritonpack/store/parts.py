"""How a large file is cut up. Stored part digests depend on this, so it must never change."""

from blake3 import blake3

PART_SIZE = 8 * 2**20
MAX_PARTS = 10_000


def part_ranges(size: int) -> list[tuple[int, int]]:
    """Offset and length of each part. All but the last are equal, as R2 demands."""
    step = PART_SIZE
    while step * MAX_PARTS < size:
        step *= 2
    return [(offset, min(step, size - offset)) for offset in range(0, size, step)] or [(0, 0)]


def digest_part(content: bytes) -> str:
    return blake3(content).hexdigest(16)
