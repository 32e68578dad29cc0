"""Embeddings of texts from a frozen pretrained encoder, through sentence-transformers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from htl.data.files import file_digest
from htl.features.pretrained import NetworkFiles, first_line, need_library
from htl.runtime.cache import Cache
from htl.runtime.devices import reproducible, spans
from htl.runtime.distributed import shared_rows
from htl.runtime.errors import InputError
from htl.runtime.monitor import monitor
from htl.runtime.own_code import class_digests

ENCODER_FILES = NetworkFiles(
    "text_encoder.model", ("*.json", "*.safetensors", "*.txt", "*.model"), parts="[0-9]*_*"
)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
"""The model of ``text_encoder=minilm``. It reads only English."""
_CACHED_TEXTS = 2048
"""The texts in one entry of the cache, so that a stopped run keeps most of its work."""
_BATCH_CHARACTERS = {"cpu": 2**13, "cuda": 2**18}
_LIBRARIES = ("torch", "transformers", "sentence-transformers")


@dataclass(frozen=True, kw_only=True)
class TextEncoder:
    """Text embeddings (n, e) of norm 1. An empty text has zeros.

    A text that is longer than the encoder reads is cut into equal pieces, and gets the mean of
    their embeddings.

    Args:
        model: A folder, or a name on the Hugging Face hub, that sentence-transformers can load.
        skip_keywords: Whether to remove the classes' keywords from the bridge's source side before
            it is embedded, as `drop_class_keywords` needs.

    Example:
        >>> encoder = TextEncoder(model=MINILM)  # doctest: +SKIP
        >>> encoder.embed(["A dog in the snow"], torch.device("cpu")).shape  # doctest: +SKIP
        torch.Size([1, 384])
    """

    model: str
    skip_keywords: bool = False

    def __post_init__(self) -> None:
        need_library("sentence_transformers", "a text encoder needs")

    @cached_property
    def _folder(self) -> Path:
        return ENCODER_FILES.folder(str(self.model))

    @property
    def files(self) -> dict[str, Path]:
        """The files of the encoder's configuration, tokenizer and weights, by name."""
        return ENCODER_FILES.within(self._folder, self.model)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """A value that changes with the encoder's files, as first read."""
        return {name: file_digest(file) for name, file in self.files.items()}

    @cached_property
    def network(self) -> Any:
        """The ``SentenceTransformer``, on the CPU. The global random state stays as it is."""
        files = self.files  # so that a wrong name fails before the slow imports
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        logging.getLogger("sentence_transformers").setLevel(logging.WARNING)
        try:
            with torch.device("cpu"), torch.random.fork_rng(devices=[]):
                network = SentenceTransformer(str(self._folder), device="cpu")
            _pieces(network, ["a test"])
        except Exception as error:  # the libraries and their readers each have their own kinds
            cause = f"cannot load text_encoder.model={self.model} from its {len(files)} files"
            raise InputError(f"sentence-transformers {cause}: {first_line(error)}") from error
        return network

    def extract(self, texts: Sequence[str], cache: Cache, device: torch.device) -> Tensor:
        """The embeddings (n, e) of one or more texts, cached."""
        code = file_digest(Path(__file__)), class_digests(self), [*map(version, _LIBRARIES)]
        settings = self.fingerprint, code, device.type, str(_precision(device))

        def cached(share: Sequence[str]) -> Tensor:
            parts = (share[span] for span in spans(len(share), 1, _CACHED_TEXTS))
            entries = (((settings, part), partial(self.embed, part, device)) for part in parts)
            return torch.cat([cache.fetch("sentences", *entry).to(device) for entry in entries])

        return shared_rows(cached, texts, device)

    @torch.no_grad()
    def embed(self, texts: Sequence[str], device: torch.device) -> Tensor:
        """Compute the embeddings (n, e) of one or more texts on the device, without the cache."""
        network = self.network.to(device, _precision(device)).eval()
        pieces = sorted(_pieces(network, texts), key=lambda piece: -len(piece[1]))
        sums = torch.zeros(len(texts), network.get_embedding_dimension(), device=device)
        options = {"convert_to_tensor": True, "show_progress_bar": False, "device": str(device)}
        with monitor().progress("Embeddings, pieces", len(pieces)) as advance, reproducible():
            start = 0
            while start < len(pieces):  # pieces of like lengths share a batch
                size = max(1, _BATCH_CHARACTERS[device.type] // (len(pieces[start][1]) + 10))
                owners, batch = zip(*pieces[start : (start := start + size)], strict=True)
                embeddings = network.encode(list(batch), batch_size=size, **options).float()
                sums.index_add_(0, torch.tensor(owners, device=device), F.normalize(embeddings))
                advance(len(batch))
        return F.normalize(sums)


def _precision(device: torch.device) -> torch.dtype:
    """bfloat16 on a processor that has instructions for it, where it is three times as fast."""
    is_fast = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_fast else torch.float32


def _pieces(network: Any, texts: Sequence[str]) -> list[tuple[int, str]]:
    """Cut each text into the fewest equal pieces that the network reads whole, with its index."""
    tokenizer, pieces = network.tokenizer, []
    most = network.max_seq_length - tokenizer.num_special_tokens_to_add()
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
    for span in spans(len(texts), 1, 256):
        tokenized = tokenizer(list(texts[span]), **options)["offset_mapping"]
        for index, tokens in enumerate(tokenized, span.start):
            count = -(-len(tokens) // most) if texts[index].strip() else 0
            starts = [tokens[number * len(tokens) // count][0] for number in range(count)]
            pieces += [(index, texts[index][a:b]) for a, b in pairwise([*starts, None])]
    return pieces
