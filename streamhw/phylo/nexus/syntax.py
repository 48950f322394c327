"""The tokens and commands of NEXUS: for alignments, trees and MrBayes's command files alike."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from streamhw import InputError

#: A quote opens a token only at its start, so that O'Brien and 5'UTR are plain words.
_QUOTED = r"""'(?<![\w']')(?:[^'\n]|'')*+'|"(?<!\w")[^"\n]*+\""""
_COMMENT_OR_QUOTED = re.compile(rf"\[|{_QUOTED}")
_END_OR_QUOTED = re.compile(rf";|{_QUOTED}")
_BRACKETS = re.compile(r"[\[\]]")
_HEADER = re.compile(r"\s*#\s*nexus\b", re.IGNORECASE)
_COMMAND = re.compile(r"\s*([\w\0]*)")
_SPACE = re.compile(r"\s*")
_WORD_CHARACTERS = re.compile(r"\w\w")
#: Fills a comment in the middle of a word, which does not end the word. No text file holds it.
JOINER = "\0"


class Token(NamedTuple):
    #: Without its quotes.
    text: str
    start: int
    end: int
    #: The punctuation mark that it is, or nothing for a word.
    mark: str = ""


@dataclass(frozen=True)
class Command:
    #: Both in lower case. There is no block before the first BEGIN, or after an END.
    block: str
    name: str
    #: Where the arguments lie, up to the semicolon.
    start: int
    end: int
    #: The whole file, and the same with its comments blanked.
    source: str = field(repr=False)
    code: str = field(repr=False)

    @property
    def line(self) -> int:
        return line_of(self.source, self.start)

    @property
    def is_for_mrbayes(self) -> bool:
        return self.block in ("mrbayes", "")

    def tokens(self, punctuation: str = "") -> Iterator[Token]:
        return tokenize(self.code, punctuation, self.start, self.end)

    def settings(self) -> list[tuple[str, Token]]:
        """Each `option=value`, with the option in lower case. An option alone has an empty value.

        A value in parentheses, such as `mixed(dna:1-9, dna:10-20)`, is one token.
        """
        found = []
        tokens = list(self.tokens("=()"))[::-1]
        while tokens:
            option = tokens.pop()
            value = Token("", option.end, option.end)
            if len(tokens) > 1 and tokens[-1].mark == "=":
                tokens.pop()
                value = last = tokens.pop()
                depth = int(value.mark == "(")
                while tokens and (depth or tokens[-1].mark == "("):
                    last = tokens.pop()
                    depth += (last.mark == "(") - (last.mark == ")")
                if last is not value:
                    value = Token(self.code[value.start : last.end], value.start, last.end)
            found.append((option.text.lower(), value))
        return found

    def file_name(self) -> str:
        """The argument of `execute`."""
        return unquoted(self.code[self.start : self.end].strip())


def abbreviates(word: str, full: str, least: int = 1) -> bool:
    """MrBayes takes any unambiguous start of a word, which has at least `least` letters."""
    return len(word) >= least and full.startswith(word.lower())


def is_nexus(text: str) -> bool:
    """MrBayes does without the #NEXUS, so a first block is as good a sign."""
    position = 0
    while text.startswith("[", position := _after_space(text, position)):
        position = _comment_end(text, position)
    return bool(re.match(r"(?i)#\s*nexus\b|begin\s", text[position : position + 20]))


def body_start(code: str) -> int:
    """The index after #NEXUS, or 0 without one."""
    header = _HEADER.match(code)
    return header.end() if header else 0


def read_commands(text: str) -> list[Command]:
    """All but BEGIN and END, which give the others their block."""
    code = blank_comments(text)
    ends = [mark.start() for mark in _END_OR_QUOTED.finditer(code) if mark[0] == ";"]
    commands, block, position = [], "", body_start(code)
    for end in [*ends, len(code)]:
        head = _COMMAND.match(code, position, end)
        assert head
        name, position = head[1].replace(JOINER, "").lower(), end + 1
        if name == "begin":
            block = code[head.end() : end].strip().lower()
        elif name in ("end", "endblock"):
            block = ""
        elif name and (block or end < len(code)):  # what trails the last block is a remark
            commands.append(Command(block, name, head.end(), end, text, code))
    return commands


def blank_comments(text: str) -> str:
    """Every index stays. A comment's line breaks go with it, since they end no row."""
    pieces, copied, position = [], 0, 0
    while mark := _COMMENT_OR_QUOTED.search(text, position):
        start, position = mark.span()
        if mark[0] == "[":
            position = _comment_end(text, start)
            sides = text[start - 1 : start] + text[position : position + 1]
            filler = JOINER if _WORD_CHARACTERS.match(sides) else " "
            pieces += [text[copied:start], filler * (position - start)]
            copied = position
    return "".join([*pieces, text[copied:]])


def tokenize(code: str, punctuation: str, start: int, end: int) -> Iterator[Token]:
    """`code` has its comments blanked. Each mark of `punctuation` is a token, and ends a word."""
    for found in _token_pattern(punctuation).finditer(code, start, end):
        text = unquoted(found[0]) if found["quoted"] else found[0].replace(JOINER, "")
        yield Token(text, *found.span(), found["mark"] or "")


@cache
def _token_pattern(punctuation: str) -> re.Pattern[str]:
    marks = re.escape(punctuation + ";")
    return re.compile(rf"(?P<quoted>{_QUOTED})|(?P<mark>[{marks}])|[^\s{marks}]+")


def unquoted(word: str) -> str:
    quote = word[:1]
    is_quoted = quote in ("'", '"') and len(word) > 1 and word.endswith(quote)
    return word[1:-1].replace(quote * 2, quote) if is_quoted else word


def name_key(name: str) -> str:
    """Within a file, a name's case does not matter, and an underscore is a space."""
    return name.replace(" ", "_").encode().lower().decode()


def line_of(text: str, index: int) -> int:
    return text.count("\n", 0, index) + 1


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    assert space
    return space.end()


def _comment_end(text: str, start: int) -> int:
    """The index just after the comment that opens at `start`. Comments nest."""
    depth = 0
    for bracket in _BRACKETS.finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end()
    raise InputError(f"the comment that opens on line {line_of(text, start)} is never closed")
