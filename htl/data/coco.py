"""COCO's caption files."""

import json
from collections import defaultdict
from pathlib import Path

from htl.data.tables import reading
from htl.errors import InputError


def read_captions(path: Path) -> dict[str, str]:
    """Each image's file name, and all of its captions."""
    try:
        with reading(path):
            content = json.loads(path.read_bytes())
        names = {image["id"]: image["file_name"] for image in content["images"]}
        captions = defaultdict(list)
        for annotation in content["annotations"]:
            captions[names[annotation["image_id"]]].append(annotation["caption"].strip())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"missing {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a COCO caption file: {cause}") from error
    return {name: " ".join(parts) for name, parts in captions.items()}
