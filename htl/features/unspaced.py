"""Character n-grams, which stand for the words of scripts that are written without spaces."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_SCRIPTS = """Han Hiragana Katakana Bopomofo Yi Nushu Tangut Thai Lao Khmer Myanmar Tai_Le
New_Tai_Lue Tai_Tham Tai_Viet Ahom Javanese Balinese Buginese Batak Tibetan""".split()
_PROLONGED_SOUND = "\N{KATAKANA-HIRAGANA PROLONGED SOUND MARK}"
"""It is part of many Japanese words, but belongs to no one script."""
UNSPACED = "[" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + _PROLONGED_SOUND + "]"
"""A regular expression for one character of a script without spaces."""


def character_grams(runs: pa.Array, longest: int) -> tuple[pa.Array, NDArray[np.int64]]:
    """Every sequence of 1 to ``longest`` characters within a run. Marks stay on their letter.

    Args:
        runs: Strings without spaces.
        longest: The most characters of an n-gram.

    Returns:
        The n-grams, and the index of the run that each is from.

    Example:
        >>> grams, owners = character_grams(pa.array(["abc", "d"], pa.large_string()), 2)
        >>> grams.to_pylist(), owners.tolist()
        (['a', 'b', 'c', 'd', 'ab', 'bc'], [0, 0, 0, 1, 0, 0])
    """
    spaced = pc.utf8_ltrim(pc.replace_substring_regex(runs, r"\PM", r" \0"), " ")
    lists = pc.split_pattern(spaced, " ")
    characters, run_of = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
    grams, starts, nothing = [characters], [np.arange(len(run_of))], pa.scalar("", runs.type)
    for last in range(1, longest):
        starts.append(np.flatnonzero(run_of[:-last] == run_of[last:]))
        parts = (characters.take(starts[-1] + offset) for offset in range(last + 1))
        grams.append(pc.binary_join_element_wise(*parts, nothing))
    return pa.concat_arrays(grams), run_of[np.concatenate(starts)]
