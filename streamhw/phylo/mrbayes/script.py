"""A user's NEXUS files as MrBayes is to read them. The files themselves are never changed."""

import os
import secrets
from pathlib import Path

from streamhw import InputError
from streamhw.phylo.alignment import SIZE_LIMIT, is_phylip
from streamhw.phylo.nexus.syntax import (
    Command,
    abbreviates,
    blank_comments,
    body_start,
    read_commands,
)
from streamhw.util.formats import read_text

_MOST_DEPTH = 20
_DATA_BLOCKS = ("data", "characters")


class Script:
    """The file, those that it executes, and `commands` after them, with BEAGLE turned on.

    Edits keep each line's number, for MrBayes's messages. A script that sets no seeds gets some
    here, so that it does the same work each time that it is run.
    """

    def __init__(self, path: Path, commands: str = "") -> None:
        self.path = path
        self.notices: list[str] = []
        #: It continues from the files of an earlier run.
        self.resumes = False
        #: Their names, in the order in which MrBayes meets them.
        self.commands: list[str] = []
        self._texts: dict[Path, str] = {}
        self._folder = ""
        seed, swap_seed = (1 + secrets.randbelow(2**31 - 2) for _ in range(2))
        first = f" begin mrbayes; set usebeagle=yes seed={seed} swapseed={swap_seed}; end;"
        text = _read(path)
        start = body_start(blank_comments(text))
        text = text[:start] + first + text[start:]
        if commands.strip():
            # MrBayes drops whatever follows `execute` on its line.
            lines = "".join(f"{each};\n" for each in commands.split(";") if each.strip())
            text += f"\nbegin mrbayes;\n{lines}end;\n"
        self._add(path, path, text, depth=0)

    def copies(self, *turned_on: str) -> dict[Path, str]:
        """Each file's text, under the name that MrBayes will ask for."""
        options = ("usebeagle", *turned_on)
        return {path: _with_yes(text, options) for path, text in self._texts.items()}

    def _add(self, name: Path, source: Path, text: str, depth: int) -> None:
        self._texts[name] = text
        for command in _commands(text):
            self.commands.append(command.name)
            place = f"{source}:{command.line}"
            if abbreviates(command.name, "execute", least=3) and command.file_name():
                self._execute(command.file_name(), place, depth)
            for option, value in command.settings():
                self._note(command.name, option, value.text, place)

    def _execute(self, written: str, place: str, depth: int) -> None:
        if depth == _MOST_DEPTH:
            raise InputError(f"{place}: the files execute one another without end")
        name = source = Path(self._folder + written)
        if not os.path.exists(name):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            source = self.path.parent / name
        try:
            text = _read(source)
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        self._add(name, source, text, depth + 1)

    def _note(self, command: str, option: str, value: str, place: str) -> None:
        if abbreviates(command, "set", least=2):
            if abbreviates(option, "usebeagle", least=4) and abbreviates(value, "no"):
                self.notices.append(f"{place} turns BEAGLE off. It stays on for this run.")
            if abbreviates(option, "dir"):
                self._folder = value.replace("\\", "/").rstrip("/") + "/"
        elif abbreviates(option, "append", least=4) and abbreviates(value, "yes"):
            self.resumes = True


def _read(path: Path) -> str:
    """MrBayes needs no #NEXUS, nor even a block around its commands."""
    text = read_text(path, SIZE_LIMIT)
    try:
        start = blank_comments(text).lstrip()[:1]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if start == ">" or is_phylip(text):
        kind = "FASTA" if start == ">" else "PHYLIP"
        raise InputError(f"{path} is {kind}, and MrBayes reads only NEXUS")
    return text


def _commands(text: str) -> list[Command]:
    """MrBayes's own, and the matrices, which reset its model."""
    return [
        command
        for command in read_commands(text)
        if command.is_for_mrbayes or (command.name == "matrix" and command.block in _DATA_BLOCKS)
    ]


def _with_yes(text: str, options: tuple[str, ...]) -> str:
    """In place, since one more `set` after the data would draw from the random numbers."""
    for command in reversed(_commands(text)):
        if abbreviates(command.name, "set", least=2):
            for given, value in reversed(command.settings()):
                if value.text and any(abbreviates(given, option, least=3) for option in options):
                    text = f"{text[: value.start]}yes{text[value.end :]}"
    return text
