import gzip

import pytest

from streamhw.phylo.alignment import read_alignment
from streamhw.util.errors import InputError

NAMES = ("Homo_sapie", "Pan", "Gorilla.g")
STATES = [
    [1, 2, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8],
    [1, 2, 4, 8, 5, 15, 15, 15, 1, 2, 4, 4],
    [8, 2, 4, 8, 1, 2, 4, 8, 1, 2, 10, 8],
]
FASTA = ">Homo_sapie\nACGTACGTACGT\n>Pan\nACGTR-N?ACGG\n>Gorilla.g\nTCGTACGTACYT\n"
PHYLIP = "3 12\nHomo_sapie ACGTACGTACGT\nPan ACGTR-N?ACGG\nGorilla.g TCGTACGTACYT\n"
NEXUS = """#NEXUS
begin data; dimensions ntax=3 nchar=12; format datatype=dna gap=-;
matrix
Homo_sapie ACGTACGTACGT
Pan ACGTR-N?ACGG
Gorilla.g TCGTACGTACYT
;
end;
"""
SPELLINGS = {
    "fasta": FASTA,
    "fasta, wrapped, with blank lines and a comment": "\n; note\n" + FASTA.replace("GT", "GT\n\n"),
    "fasta, lower-case RNA": FASTA.replace("ACGT", "acgu"),
    "fasta from Windows": FASTA.replace("\n", "\r\n").encode("utf-8-sig"),
    "fasta from an old Mac": FASTA.replace("\n", "\r"),
    "fasta, gzipped": gzip.compress(FASTA.encode()),
    "phylip, relaxed": PHYLIP,
    "phylip with tabs and flags": "\n 3 12 S\n\n" + PHYLIP[5:].replace(" ", "\t"),
    "phylip, strict, names touching": "3 12\nHomo_sapieACGTACGTACGT\nPan       ACGTR-N?ACGG\n"
    "Gorilla.g TCGTACGTACYT",
    "phylip, interleaved": "3 12\nHomo_sapie ACG TAC\nPan ACGTR-\nGorilla.g TCGTAC\n\n"
    "  GTACGT\n  N?ACGG\n  GTACYT\n",
    "phylip, sequential over lines": "3 12\nHomo_sapie ACGTAC\nGTACGT\nPan ACGTR-\nN?ACGG\n"
    "Gorilla.g TCGTAC\nGTACYT\n",
    "nexus": NEXUS,
    "nexus, lower case": NEXUS.replace("#NEXUS", "#nexus").replace("end;", "endblock;"),
    "nexus, nucleotide": NEXUS.replace("dna", "Nucleotide").replace("YT", "YU"),
    "nexus, RNA": NEXUS.replace("dna", "rna"),
    "nexus, no format": NEXUS.replace("format datatype=dna gap=-;", ""),
    "nexus, own symbols": NEXUS.replace("gap=-", "gap=~ missing=*").replace("-N?", "~N*"),
    "nexus, matchchar": NEXUS.replace("gap=-", "matchchar=.").replace("Pan ACGT", "Pan ...."),
    "nexus, sets": NEXUS.replace("TR", "T{A G}").replace("YT", "(TC)T"),
    "nexus, quotes and comments": NEXUS.replace("Pan ", "'Pan' [it's; [odd]] [&x] "),
    "nexus, first row beside MATRIX": NEXUS.replace("matrix\n", "matrix "),
    "nexus, rows over lines": NEXUS.replace(" ACGT", " ACGT\n"),
    "nexus, other blocks": NEXUS + "begin mrbayes; lset nst=6; end; begin trees; tree t=(; end;",
    "nexus, interleaved": "#NEXUS begin taxa; dimensions ntax=3; end; begin characters;"
    "dimensions nchar=12; format interleave matchchar=.; matrix\nHomo_sapie ACGTAC\nPan ....R-\n"
    "Gorilla.g T.....\n\nHomo_sapie GTACGT\nPan N?...G\nGorilla.g ....Y.; end;",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_alignment(saved, spelling):
    alignment = read_alignment(saved(SPELLINGS[spelling]))
    assert alignment.names == NAMES
    assert alignment.states.tolist() == STATES


def test_names_keep_their_spaces_quotes_and_brackets(saved):
    nexus = NEXUS.replace("Pan", "'Pan (cat) d''Or'")
    assert read_alignment(saved(nexus)).names[1] == "Pan (cat) d'Or"
    strict = "2 4\nHomo sapieACGT\nP. troglo ACGA\n"
    assert read_alignment(saved(strict)).names == ("Homo sapie", "P. troglo")


def test_a_very_long_line_of_match_characters_is_read(saved):
    sites = 120_000
    text = (
        f"#NEXUS begin data; dimensions ntax=2 nchar={sites}; format matchchar=.;"
        f"matrix\na {'ACGT' * (sites // 4)}\nb {'.' * sites}\n; end;"
    )
    first, second = read_alignment(saved(text)).states
    assert len(first) == sites and (first == second).all()


@pytest.mark.parametrize("text", [FASTA, PHYLIP, NEXUS], ids=["fasta", "phylip", "nexus"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Gorilla.g", "Pan", "taxon Pan is repeated"),
        ("N?ACGG", "N?ACG", "Pan"),
        ("N?ACGG", "N?ACGGA", "Pan"),
        ("ACYT", "ACY", r"Gorilla\.g"),
        ("ACGTACGTACGT", "ACGTACGTAC", "Homo_sapie"),
        ("N?ACGG", "N?AJGG", "Pan.*J"),
        ("N?ACGG", "N?AéGG", "é"),
        ("N?ACGG", "N?A.GG", r"Pan.*\."),
        ("ACGTACGTACGT", "MKLFEPQILVAE", "protein"),
    ],
)
def test_a_fault_is_named_in_every_format(saved, text, old, new, message):
    with pytest.raises(InputError, match=message):
        read_alignment(saved(text.replace(old, new)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (b"\x00\x01\x02", "not a text file"),
        ("CLUSTAL W\n", "not FASTA, PHYLIP or NEXUS"),
        (">a\n>b\n", "no sites"),
        (PHYLIP.replace("3 12", "4 12"), "header says 4 taxa"),
        (PHYLIP.replace("3 12", "2 12"), "2 taxa"),
        (PHYLIP + PHYLIP, "several alignments"),
        (NEXUS.replace("dna", "standard"), "standard data"),
        (NEXUS.replace("gap=-", "transpose"), "TRANSPOSE"),
        (NEXUS.replace("ntax=3", "ntax=4"), "3 rows, but NTAX is 4"),
        (NEXUS.replace("nchar=12", "nchar="), "NCHAR is ''"),
        (NEXUS.replace("matrix", "[matrix"), "line 3 is never closed"),
        (NEXUS + NEXUS[6:], "2 character matrices"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_alignment(saved(text))
