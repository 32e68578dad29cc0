"""Finding copies among instances."""

from collections.abc import Hashable, Sequence

from htl.data.images import Photo
from htl.runtime.cache import Cache


def identities(instances: Sequence[Photo | str], cache: Cache) -> list[Hashable]:
    """A key for each instance, equal for instances that are copies of each other."""
    return list(instances)
