"""Opening model files of earlier formats.

A migration states, as field values, the settings that a model was fitted with. Each maps the
fields of one kind of object from format 1 to the present format.
"""

from collections.abc import Callable
from typing import Any

from htl.models.migrations import classifiers, images, text

FROM_FORMAT_1: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = (
    classifiers.FROM_FORMAT_1 | images.FROM_FORMAT_1 | text.FROM_FORMAT_1
)
