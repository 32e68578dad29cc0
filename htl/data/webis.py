"""Webis-CLS-10: English reviews as the source, and those of another language as the target."""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Literal, get_args

from htl.data.records import Records
from htl.data.reviews import CLASSES, rated_reviews, review_texts
from htl.data.tables import Table
from htl.data.texts import Texts
from htl.runtime.errors import InputError, SettingError, check_choice, check_integer, check_seed

LANGUAGES = {"de": ("german", "de"), "fr": ("french", "fr"), "jp": ("japanese", "ja")}
"""By the publisher's folder: the language's name, and its code in MUSE."""
DOMAINS = ("books", "dvd", "music")
Split = Literal["test", "train"]


def _found(*paths: Path) -> Path | None:
    """The first of the paths that is a file, as it is or gzipped."""
    forms = (form for path in paths for form in (path, path.with_name(f"{path.name}.gz")))
    return next(filter(Path.is_file, forms), None)


def present_pairs(
    root: Path | str, language: str | None, domain: str | None, split: Split
) -> list[str]:
    """Each ``LANGUAGE-DOMAIN`` whose split is under the root, of any language and domain given."""
    pairs = product([language] if language else LANGUAGES, [domain] if domain else DOMAINS)
    files = {f"{code}-{name}": f"{code}/{name}/{split}.review" for code, name in pairs}
    folder = Path(str(root)).expanduser()
    if not (present := [pair for pair, file in files.items() if _found(folder / file)]):
        raise InputError(f"{root} has no reviews such as {min(files.values())}; check data.root")
    return present


@dataclass(kw_only=True)
class Webis(Texts):
    """Webis-CLS-10 (Prettenhofer and Stein 2010), as ``root/LANGUAGE/DOMAIN/PART.review``.

    The source is the domain's English ``train.review``, and the fixed test set is the language's
    ``test.review``. Its ``train.review`` and any ``unlabeled.review`` are the unlabelled instances.
    `DataSet` describes the other arguments.

    Args:
        language: ``de``, ``fr`` or ``jp``.
        domain: ``books``, ``dvd`` or ``music``.
        pair: Both at once, as in ``de-books``, for a sweep.
        split: ``train`` tests on a fixed half of ``train.review`` in place of ``test.review``. The
            other half is then the training reviews.
        shots: How many training reviews of each class keep their labels.
        seed: For drawing those.
        bridge: A word list from English. By default MUSE's, such as ``en-de.txt``, in the root or
            the folder above it, or in a folder ``muse`` within either.

    Example:
        >>> Webis(root="webis", language="de", domain="books").read().classes  # doctest: +SKIP
        ('negative', 'positive')
    """

    root: Path | str
    language: str | None = None
    domain: str | None = None
    pair: str | None = None
    split: Split = "test"
    shots: int = 0
    seed: int = 0
    # The benchmark fixes these.
    target: None = field(default=None, init=False)
    test: None = field(default=None, init=False)
    source: None = field(default=None, init=False)
    unlabelled: None = field(default=None, init=False)
    classes: None = field(default=None, init=False)
    source_language: str = field(default="english", init=False)
    target_language: str = field(default="", init=False)

    def __post_init__(self) -> None:
        if self.pair is not None:
            language, _, domain = str(self.pair).partition("-")
            if (self.language or language, self.domain or domain) != (language, domain):
                raise SettingError(f"pair is {self.pair}, but data.language or data.domain differs")
            self.language, self.domain = language, domain
        check_choice("language", self.language, LANGUAGES)
        check_choice("domain", self.domain, DOMAINS)
        check_choice("split", self.split, get_args(Split))
        check_integer("shots", self.shots, 0)
        check_seed(self.seed)
        self.target_language, self._muse_code = LANGUAGES[str(self.language)]
        self._root = Path(str(self.root)).expanduser()
        super().__post_init__()

    def _reviews(self, part: str, language: str | None = None) -> Path:
        """The domain's file of this part, by default in the target's language."""
        path = self._root / f"{language or self.language}/{self.domain}/{part}.review"
        if (found := _found(path)) is None:
            raise InputError(f"{path} does not exist; data.root must hold the languages' folders")
        return found

    def _path(self, role: str) -> Path | None:
        if role in ("source", "unlabelled"):
            return self._reviews("train", "en" if role == "source" else None)
        if role != "bridge" or self.bridge is not None:
            return super()._path(role)
        name, above = f"en-{self._muse_code}.txt", self._root.resolve().parent
        return _found(*(f / sub / name for f in (self._root, above) for sub in ("", "muse")))

    def _add_bridge(self, records: Records[str]) -> None:
        if not self.has("bridge"):
            wanted = f"MUSE's word list en-{self._muse_code}.txt"
            raise InputError(f"{wanted} is not in or beside {self.root}; set data.bridge=PATH")
        super()._add_bridge(records)

    def _tested(self, count: int) -> set[int]:
        """The indices of the tested reviews among so many in ``train.review``, for any seed."""
        return set(_shuffled(count, seed=0)[: count // 2] if self.split == "train" else ())

    def _labelled_rows(self) -> tuple[list[tuple[str, str, str]], int]:
        reads_ratings = self.shots or self.split == "train"
        rows = rated_reviews(self._reviews("train")) if reads_ratings else []
        tested, drawn, seen = self._tested(len(rows)), [], Counter[str]()
        for row in (rows[i] for i in _shuffled(len(rows), self.seed) if i not in tested):
            seen[row[1]] += 1
            drawn += [row] if seen[row[1]] <= self.shots else []
        if (fewest := min(seen[label] for label in CLASSES)) <= self.shots and self.shots:
            cause = f"protocol.shots={self.shots} leaves no training review of a class unlabelled"
            raise InputError(f"{cause}; it must be below {fewest}")
        if self.split == "train":
            return drawn + [rows[index] for index in sorted(tested)], len(drawn)
        return drawn + rated_reviews(self._reviews("test")), len(drawn)

    def _read_unlabelled(self, table: Table) -> list[str]:
        texts = review_texts(table.path)
        tested, further = self._tested(len(texts)), _found(table.path.with_name("unlabeled.review"))
        training = [text for index, text in enumerate(texts) if index not in tested]
        return training + (review_texts(further) if further else [])

    def _add_source(self, records: Records[str]) -> None:
        for text, label, _ in rated_reviews(self._existing_path("source")):
            records.source.append(text)
            records.source_labels.append(records.classes.index(label))


def _shuffled(count: int, seed: int) -> list[int]:
    """The indices below ``count`` in a random order, which is the same in every Python."""
    generator = random.Random(seed)
    return sorted(range(count), key=lambda _: generator.random())
