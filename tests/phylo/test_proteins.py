import re
import shutil
import subprocess

import numpy as np
import pytest

from streamhw.phylo.alignment import read_alignment
from streamhw.phylo.alphabets import DNA, PROTEIN
from streamhw.phylo.model import bundled_matrices, model_alphabet, parse_model
from streamhw.util.errors import InputError

ROWS = {
    "Rhea": "ARNDCQEGHILKMFPSTWYV",
    "Emu": "BZJX-?*UOILKMFPSTWYV",
    "Kiwi": "arndcqeghilkmfpstwyy",
}
LINES = "".join(f"{name} {row}\n" for name, row in ROWS.items())
FASTA = "".join(f">{name}\n{row}\n" for name, row in ROWS.items())
NEXUS = f"""#NEXUS
begin data; dimensions ntax=3 nchar=20; format datatype=protein;
matrix
{LINES};end;"""
BITS = [1 << state for state in range(20)]
STATES = [BITS, [12, 96, 1536, *[2**20 - 1] * 6, *BITS[9:]], [*BITS[:19], BITS[18]]]
SPELLINGS = {
    "fasta": FASTA,
    "phylip": f"3 20\n{LINES}",
    "phylip, strict": "3 20\n" + "".join(f"{name:10}{row}\n" for name, row in ROWS.items()),
    "nexus": NEXUS,
    "nexus, no datatype": NEXUS.replace("format datatype=protein;", ""),
    "nexus, sets": NEXUS.replace("BZJ", "(DN){Q,E}(IL)"),
    "nexus, rows over lines": NEXUS.replace("ILK", "ILK\n"),
    "nexus, matchchar": NEXUS.replace("protein", "Protein matchchar=.").replace("arnd", "...."),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_proteins(saved, spelling):
    alignment = read_alignment(saved(SPELLINGS[spelling]))
    assert (alignment.names, alignment.alphabet) == (tuple(ROWS), PROTEIN)
    assert alignment.states.tolist() == STATES


def test_the_model_settles_letters_that_could_be_either(saved):
    path = saved(">a\nMKHV\n>b\nMRDV\n")
    assert read_alignment(path).alphabet is DNA
    assert read_alignment(path, model_alphabet("WAG+G4{1}")).states[0, 0] == 1 << 12


def test_a_header_outweighs_the_look_of_the_letters(saved):
    text = "#NEXUS begin data; dimensions ntax=2 nchar=4; format datatype=protein; matrix\n"
    assert read_alignment(saved(f"{text}a ACGT\nb ACGA\n; end;"), PROTEIN).alphabet is PROTEIN


@pytest.mark.parametrize(
    ("text", "expected", "message"),
    [
        (FASTA, DNA, "looks like protein data, but the model is for DNA"),
        (NEXUS, DNA, "header says protein"),
        (">a\nACGT\n>b\nACGA\n", PROTEIN, "looks like DNA data, but the model is for protein"),
        (FASTA.replace("BZ", "B3"), None, "Emu has '3' at site 2, which is not an amino acid"),
        (NEXUS.replace("BZJ", "(A1)ZJ"), None, r"Emu has \(A1\), which is not a set"),
    ],
)
def test_data_that_does_not_suit_is_refused(saved, text, expected, message):
    with pytest.raises(InputError, match=message):
        read_alignment(saved(text), expected)


def test_a_paml_file_gives_the_model_that_it_holds(tmp_path):
    path = tmp_path / "My LG+copy.dat"
    path.write_bytes(bundled_matrices()["LG"].read_bytes().replace(b"\n", b"\r\n"))
    own, bundled = parse_model(f"{path}+G4{{0.5}}"), parse_model("lg+G4{0.5}")
    assert (own.rate_matrix == bundled.rate_matrix).all() and (own.rates == bundled.rates).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 " * 190 + "A R N", "190 numbers before 'A'"),
        ("1 " * 420, "420"),
        ("-1 " * 210, "negative"),
    ],
)
def test_a_bad_paml_file_says_what_it_should_hold(saved, text, message):
    with pytest.raises(InputError, match=message):
        parse_model(str(saved(text)))


def star_log_likelihood(model, states, lengths):
    tips = PROTEIN.members(states)
    below = [
        np.einsum("rij,nj->nri", model.transitions(length, model.rates), tip)
        for length, tip in zip(lengths, tips, strict=True)
    ]
    varying = np.prod(below, axis=0) @ model.frequencies @ model.weights
    return np.log(varying + model.invariant * tips.prod(axis=0) @ model.frequencies).sum()


@pytest.mark.skipif(not shutil.which("iqtree2"), reason="IQ-TREE is not installed")
@pytest.mark.parametrize(
    "text",
    [
        *["Poisson", "WAG+F", "JTT+I{0.2}+G4{0.6}", "LG+FQ+R2{0.3,0.2,0.7,1.3428571}"],
        *(pytest.param(name, marks=pytest.mark.long) for name in bundled_matrices()),
    ],
)
def test_models_give_the_likelihood_that_iqtree_does(tmp_path, text):
    letters = np.random.default_rng(0).choice(list(PROTEIN.letters + "BZX-"), (3, 300))
    letters[:, :40] = np.array(list(PROTEIN.letters * 2))
    (tmp_path / "a").write_text("".join(f">t{n}\n{''.join(s)}\n" for n, s in enumerate(letters)))
    (tmp_path / "t").write_text("(t0:0.1,t1:0.5,t2:1.5);")
    options = ["-s", "a", "-st", "AA", "-te", "t", "-blfix", "-quiet", "-m", text]
    subprocess.run(["iqtree2", *options], cwd=tmp_path, check=True)
    report = (tmp_path / "a.iqtree").read_text()
    expected = float(re.search(r"Log-likelihood of the tree: (\S+)", report)[1])
    states = read_alignment(tmp_path / "a").states
    found = star_log_likelihood(parse_model(text, states), states, [0.1, 0.5, 1.5])
    assert found == pytest.approx(expected, abs=2e-4)
