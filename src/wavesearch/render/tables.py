"""Markdown tables, and the generated blocks of a page that hold them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tabulate import tabulate

_BLOCK = re.compile(r"(?<!\\)<!-- ([\w-]+) -->.*?(?<!\\)<!-- /\1 -->", re.DOTALL)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_MARKUP_CHARACTERS = re.compile(r"[\\|\[]|<(?=\S)")


def format_table(rows: Sequence[Mapping[str, object]]) -> str:
    """Return `rows` as an aligned Markdown table whose headers are the first row's keys.

    None is shown as "n/a", a bool as "yes" or "no". Text is escaped, and never read as a number.
    """
    if not rows:
        return ""
    cells = [[_format_cell(row.get(key)) for key in rows[0]] for row in rows]
    headers = [escape_markdown(key) for key in rows[0]]
    return tabulate(cells, headers, tablefmt="github", disable_numparse=True)


def escape_markdown(text: str) -> str:
    """Return `text` on one line, such that it starts no link, HTML tag or table cell."""
    return _MARKUP_CHARACTERS.sub(r"\\\g<0>", _CONTROL_CHARACTERS.sub(" ", text))


def format_block(name: str, content: str) -> str:
    """Return `content` between the markers `<!-- name -->` and `<!-- /name -->`."""
    return f"<!-- {name} -->\n{content}\n<!-- /{name} -->"


def replace_blocks(page: str, blocks: Mapping[str, str]) -> str:
    """Return `page` with the content of each block that `blocks` names replaced."""

    def replace_block(match: re.Match[str]) -> str:
        return format_block(match[1], blocks[match[1]]) if match[1] in blocks else match[0]

    return _BLOCK.sub(replace_block, page)


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return "n/a" if value is None else escape_markdown(str(value))
