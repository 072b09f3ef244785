"""Random seeds that are derived from names."""

import hashlib

SEED_BYTE_COUNT = 4  # seeds are unsigned 32-bit integers


def derive_seed(*keys: int | str) -> int:
    """Return a seed that is a hash of `keys`, such as the config's seed and a stage's names.

    A stage's seed is therefore independent of the other stages and of their execution order.
    """
    digest = hashlib.sha256(repr(keys).encode()).digest()
    return int.from_bytes(digest[:SEED_BYTE_COUNT])
