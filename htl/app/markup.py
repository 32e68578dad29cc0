"""Escaping users' text for a terminal, Markdown and LaTeX, and tables in the last two."""

import html
import re
import unicodedata
from collections.abc import Sequence

_LATEX_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
}
"""The replacement of each character that LaTeX would read as markup."""


def one_line(text: str) -> str:
    """Escape line breaks and terminal control codes, which a file's name can hold."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def markdown_text(text: str) -> str:
    r"""Escape the characters that Markdown would read as markup.

    Example:
        >>> print(markdown_text("<b>|*x* _y_ search_image"))
        &lt;b&gt;\|\*x\* \_y\_ search_image
    """
    special = r"[\\`*|\[\]~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", html.escape(one_line(text), quote=False))


def latex_text(text: str) -> str:
    """Escape the characters that LaTeX would read as markup."""
    return one_line(text).translate(str.maketrans(_LATEX_ESCAPES))


def _latex_cell(text: str) -> str:
    """`latex_text`, with a minus sign in place of the hyphen before a negative number."""
    return re.sub(r"(?<!\S)-(?=\d+\.\d)", "$-$", latex_text(text))


def file_name(label: str) -> str:
    """A run's label as the name of a file or folder.

    Example:
        >>> file_name("pca, webis de/books, rank=5")
        'pca,webis_de_books,rank=5'
    """
    name = re.sub(r"[^\w.,=+-]+", "_", label.replace(", ", ","))
    return name.encode()[-200:].decode(errors="ignore")


def latex_needs(text: str) -> str:
    r"""A comment with the engine and the preamble that a document needs to include this text.

    Example:
        >>> print(latex_needs("Bäume"))
        % Compile with pdflatex, and with these lines in the preamble:
        % \usepackage{booktabs}
        % \usepackage[T1]{fontenc}
    """
    engine, lines = "pdflatex", [r"\usepackage{booktabs}"]
    if max(text, default="") > "\xff":
        engine, features = "lualatex", "Renderer=HarfBuzz"
        lines += [r"\usepackage[english,bidi=basic]{babel}", r"\usepackage{fontspec}"]
        if any(unicodedata.east_asian_width(char) in "WFH" for char in text):
            lines += [r'\directlua{luaotfload.add_fallback("cjk", {"Noto Serif CJK SC:"})}']
            features += ",RawFeature={fallback=cjk}"
        lines += [rf"\setmainfont{{FreeSerif}}[{features}]"]
    elif not text.isascii():
        lines += [r"\usepackage[T1]{fontenc}"]
    title = f"Compile with {engine}, and with these lines in the preamble:"
    return "\n".join(f"% {line}" for line in [title, *lines])


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table with its cells escaped."""
    top, *body = (f"| {' | '.join(map(markdown_text, row))} |" for row in [header, *rows])
    return "\n".join([top, "|" + " --- |" * len(header), *body])


def latex_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A LaTeX table with its cells escaped. It needs the booktabs package."""
    top, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in [header, *rows])
    # Words are set flush left, and numbers flush right.
    has_words = (
        any(re.match(r"(?!failed$)[^\d+-]", cell) for cell in cells)
        for cells in zip(*rows, strict=True)
    )
    columns = "".join("l" if is_text else "r" for is_text in has_words) or "l" * len(header)
    start = [r"\begin{table}", r"\centering", rf"\caption{{{latex_text(caption)}}}"]
    tabular = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", top, r"\midrule", *body]
    return "\n".join([*start, *tabular, r"\bottomrule", r"\end{tabular}", r"\end{table}"])
