"""Reading users' text files as editors and other programs really save them."""

import gzip
import logging
import zlib
from pathlib import Path

from streamhw.errors import InputError

_GZIP = b"\x1f\x8b"
#: For a file with no byte order mark. Latin-1 takes any bytes, so nothing is left to statistics,
#: which misjudge short files, and no byte is replaced, which could make two names one.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]

# It warns of replaced characters in an empty file.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def read_text(path: Path, limit: int) -> str:
    """A file of at most `limit` bytes, gzipped or not, with every line ending made a newline."""
    from bs4.dammit import UnicodeDammit  # slow to import, and most commands read no user's file

    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(_GZIP)
            data = (gzip.GzipFile(fileobj=file) if zipped else file).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from error
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MB")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not a text file: it holds zero bytes. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
