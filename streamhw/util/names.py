"""Users' names as names of files, Verilog modules and signals."""

import hashlib
import re
import unicodedata

_LONGEST_NAME, _HASH_DIGITS = 48, 8
_CYRILLIC = dict(
    enumerate(
        "a,b,v,g,d,e,zh,z,i,j,k,l,m,n,o,p,r,s,t,u,f,kh,ts,ch,sh,shch,,y,,e,yu,ya".split(","), 0x430
    )
)


def identifier(text: str) -> str:
    """Users' names as parts of Verilog identifiers. Two may give the same."""
    spelt = "".join(map(_in_ascii, unicodedata.normalize("NFKD", text)))
    plain = re.sub(r"[^A-Za-z0-9]+", "_", spelt).strip("_")[:_LONGEST_NAME]
    return plain if plain[:1].isalpha() else f"x{plain}"


def design_name(kernel: str) -> str:
    """What a kernel's files and modules are named after. Different names give different ones."""
    plain = identifier(kernel)
    if plain == kernel:
        return plain
    start = plain[: _LONGEST_NAME - _HASH_DIGITS - 1].rstrip("_")
    return f"{start}_{hashlib.sha256(kernel.encode()).hexdigest()[:_HASH_DIGITS]}"


def _in_ascii(character: str) -> str:
    if character.isascii():
        return character
    if (code := ord(character.lower()[0])) in _CYRILLIC:
        return _CYRILLIC[code]
    match unicodedata.name(character, "").split():
        case ["COMBINING", *_]:
            return ""
        case ["GREEK", case, "LETTER", *_, name]:
            return name.lower() if case == "SMALL" else name.title()
    return f"u{ord(character):04x}"
