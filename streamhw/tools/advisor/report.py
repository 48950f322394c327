"""The advice as text, and as a page with the annotated source."""

import os
from collections import defaultdict
from typing import Any

from streamhw.util.rendering import render

#: Lines of source that are shown around an instance.
_CONTEXT = 4


def as_text(template: str, found: dict[str, Any]) -> str:
    return render(__package__, template, found=found, short=_short)


def as_page(found: dict[str, Any], sources: dict[str, str]) -> str:
    listings = {file: _listing(file, text, found["idioms"]) for file, text in sources.items()}
    return render(__package__, "advice.html", found=found, listings=listings, short=_short)


def _short(file: str) -> str:
    return min(file, os.path.relpath(file), key=len)


def _listing(
    file: str, text: str, idioms: list[dict[str, Any]]
) -> list[tuple[int, str, list[Any]]]:
    """Each shown line's number, text, and instances with their numbers."""
    marks = defaultdict(list)
    for number, each in enumerate(idioms):
        if each["file"] == file:
            marks[each["line"]].append((number, each))
    near = {line + step for line in marks for step in range(-_CONTEXT, _CONTEXT + 1)}
    lines = enumerate(text.split("\n"), start=1)
    return [(number, line, marks.get(number, [])) for number, line in lines if number in near]
