import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from streamhw.designs.plf import plf
from streamhw.phylo import load_problem, log_likelihood
from streamhw.phylo.alignment import read_alignment
from streamhw.phylo.alphabets import DNA, PROTEIN
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.problem import match_taxa, portable_names
from streamhw.phylo.tree import read_tree
from streamhw.util.errors import InputError

ROWS = {"ant": "ACGTRCGTA", "bee-2": "ACGAACGTC", "cow": "TCGTAC-TA", "dog": "TCCTAGGTG"}
LINES = "".join(f"{name} {row}\n" for name, row in ROWS.items())
TAXA = f"begin taxa; dimensions ntax=4; taxlabels {' '.join(ROWS)}; end;\n"
TREE = "((ant:0.1,bee-2:0.2):0.05,cow:0.15,dog:0.3);"

needs_mb = pytest.mark.skipif(not shutil.which("mb"), reason="MrBayes is not installed")
needs_iqtree = pytest.mark.skipif(not shutil.which("iqtree2"), reason="IQ-TREE is not installed")


def nexus(lines=LINES, options="", before="", size="ntax=4 nchar=9"):
    return (
        f"#NEXUS\n{before}begin data;\ndimensions {size};\n"
        f"format datatype=dna gap=- {options};\nmatrix\n{lines};\nend;\n"
    )


def contents(alignment):
    return list(zip(alignment.names, alignment.states.tolist(), strict=True))


def expected(rows=ROWS):
    return [(name, DNA.encode(row).tolist()) for name, row in rows.items()]


@pytest.mark.parametrize(
    "text",
    [
        nexus()[7:],
        nexus() + "In this file, nothing is left out",
        "[a note]\n" + nexus(),
        nexus(LINES.replace("TR", "T\n{AG}")),
        nexus(LINES.replace("TR", "T\n( A,\nG )")),
        nexus(LINES.replace(" ", "\n")),
        nexus(LINES.replace("\n", " ")),
        nexus(LINES.replace("ant ", "ant[1]")),
        nexus(LINES.replace("ant", "a[x]nt").replace("GAA", "G[it's [deep];\n]AA")),
        nexus(LINES.replace("R", "1"), 'equate="1={A G} 2=C"'),
        nexus("\n".join(ROWS.values()), "nolabels", TAXA),
        nexus("\n".join(LINES.split("\n")[::-1]), before=TAXA, size="nchar=9"),
        nexus(
            "".join(f"s{n} {''.join(c)}\n" for n, c in enumerate(zip(*ROWS.values(), strict=True))),
            "transpose",
            TAXA,
        ),
        nexus().replace("dna", "mixed(dna:1-3, DNA:4-9)"),
        nexus(options="inter = no").replace("dimensions", "dim").replace("datatype", "data"),
    ],
)
def test_every_spelling_gives_the_same_matrix(saved, text):
    assert contents(read_alignment(saved(text))) == expected()


@pytest.mark.parametrize("seed", range(40))
def test_random_layouts_give_the_same_matrix(saved, seed):
    rng = random.Random(seed)
    names = ["O'Brien", "A/Oita/3-1|x", "x(1)", "Ω+", "A", "12", "end", "a.b:c=d", "5'UTR", "t{a"]
    rows = {name: "".join(rng.choices("ACGTRY?", k=12)) for name in rng.sample(names, 4)}
    is_interleaved = seed % 2

    def cells(letters):
        gaps = ["", "", " ", "[c [d] 'e;]", *["\n"] * (not is_interleaved)]
        sets = {"R": ["R", "{AG}", "(A, G)"], "Y": ["y", "(CT)", "{C T}"]}
        return "".join(rng.choice(sets.get(c, [c])) + rng.choice(gaps) for c in letters)

    step = rng.randint(1, 12) if is_interleaved else 12
    lines = "".join(
        f"{name} {cells(row[first : first + step])}\n"
        for first in range(0, 12, step)
        for name, row in rows.items()
    )
    text = nexus(lines, "interleave" * is_interleaved, size="ntax=4 nchar=12")
    assert contents(read_alignment(saved(text))) == expected(rows)


def test_amino_acids_that_no_letter_stands_for_are_unknown_as_in_iqtree(saved):
    text = nexus("a M{AV}(DN)\nb MXB", size="ntax=2 nchar=3").replace("dna", "protein")
    assert read_alignment(saved(text)).states.tolist() == [PROTEIN.encode("MXB").tolist()] * 2


MRBAYES_EXCLUSIONS = [
    ("exclude 1-3 9", [4, 5, 6, 7, 8]),
    ("exclude 3-.\\3", [1, 2, 4, 5, 7, 8]),
    ("exc 1 - 8 \\ 2", [2, 4, 6, 8, 9]),
    ("charset third = 3-.\\3; charset Some = third 1; exclude 1-8; include some", [1, 3, 6, 9]),
    ("exclude missambig", [1, 2, 3, 4, 6, 7, 8, 9]),
    ("exclude 1-5; include all; [exclude 2;] exclude .", [1, 2, 3, 4, 5, 6, 7, 8]),
]


@pytest.mark.parametrize(
    ("block", "sites"),
    [
        *((f"mrbayes; {commands}", sites) for commands, sites in MRBAYES_EXCLUSIONS),
        ("paup; exclude 1; include 2-4 / only", [2, 3, 4]),
        ("assumptions; exset unused = 1; exset * 'in force' = 2-8", [1, 9]),
        ("assumptions; exset * v (vector) = 1111 00001", [5, 6, 7, 8]),
        ("assumptions; exset e = 2-9; end; begin paup; assume exset=e", [1]),
        ("assumptions; wtset unused = 2: 1; wtset * w = 1: 1-3, 0: 4-.", [1, 2, 3]),
        ("sets; charset other = x.phy: 1-99; charset a = 1-7; end; exclude a", [8, 9]),
        ("characters; eliminate 2-8", [1, 9]),
    ],
)
def test_excluded_sites_do_not_count(saved, block, sites):
    alignment = read_alignment(saved(f"{nexus()}begin {block}; end;"))
    assert alignment.site_numbers.tolist() == sites
    rows = {name: "".join(row[site - 1] for site in sites) for name, row in ROWS.items()}
    assert contents(alignment) == expected(rows)


@needs_mb
@pytest.mark.parametrize(("commands", "sites"), MRBAYES_EXCLUSIONS)
def test_mrbayes_excludes_the_same_sites(saved, commands, sites):
    path = saved(f"{nexus()}begin mrbayes; {commands}; charstat; end;\n")
    done = subprocess.run(
        ["mb", path.name], cwd=path.parent, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert list(map(int, re.findall(r"(\d+) --.* Included", done.stdout))) == sites


def test_sites_keep_their_numbers(command, saved):
    files = saved(f"{nexus()}begin mrbayes; exclude 1-7; end;"), saved(TREE)
    found = command(
        "likelihood", *files, "--model", "JC", "--backend", "cpu", "--per-site", "--json"
    )
    assert (found.json["sites"], found.json["site_numbers"]) == (2, [8, 9])


def test_an_executed_file_can_exclude_sites(saved):
    text = f"{nexus()}begin mrbayes; execute {saved('exclude 2-.;').name}; end;"
    assert read_alignment(saved(text)).site_numbers.tolist() == [1]


@pytest.mark.parametrize(
    "commands",
    ["delete bee-2", "delete 2", "taxset t = 2-4; del t; restore COW .", "delete all; res 1 3 - 4"],
)
@pytest.mark.parametrize("tree", [TREE, "(ant:0.15,cow:0.15,dog:0.3);"])
def test_a_deleted_taxon_does_not_count_whether_or_not_the_tree_has_it(saved, commands, tree):
    without = "".join(f">{name}\n{row}\n" for name, row in ROWS.items() if name != "bee-2")
    right = load_problem(saved(without), saved("(ant:0.15,cow:0.15,dog:0.3);"), "HKY{3}")
    problem = load_problem(
        saved(f"{nexus()}begin mrbayes; {commands}; end;"), saved(tree), "HKY{3}"
    )
    assert log_likelihood(problem, plf) == pytest.approx(log_likelihood(right, plf), abs=1e-5)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("mrbayes; exclude 5-10", "line 12: exclude: 5-10 is not within site 1 to site 9"),
        ("mrbayes; exclude stems", "exclude: stems is not a site, a range, or a set"),
        ("mrbayes; charset c = c; exclude c", "c is not a site"),
        ("mrbayes; delete elk", "delete: elk is not a taxon"),
        ("mrbayes; exclude all", "excludes every site"),
        ("mrbayes; delete 1-3", "fewer than two"),
        ("mrbayes; execute absent.nex", "execute absent.nex: cannot read"),
        ("assumptions; wtset * w = 2: 1-3", "wtset: it gives sites the weight 2"),
        ("paup; weights 3: 1", "weights: it gives sites the weight 3"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(saved, block, message):
    with pytest.raises(InputError, match=message):
        read_alignment(saved(f"{nexus()}begin {block}; end;"))


@pytest.mark.parametrize(
    ("before", "inside", "taxa", "names"),
    [
        (nexus(), "", (), ["cow", "ant", "bee-2"]),
        (TAXA, "", ("x", "y", "z"), ["cow", "ant", "bee-2"]),
        ("#NEXUS ", "", ("x", "y", "z"), ["z", "x", "y"]),
        ("#NEXUS ", "", ("2", "3", "1"), ["3", "1", "2"]),
        ("#NEXUS ", "", ("2 elk", "3 emu", "1 eel"), ["3", "1", "2"]),
        (TAXA, "translate 1 DOG, 2 1;", (), ["cow", "dog", "ant"]),
    ],
)
def test_a_tree_may_name_taxa_by_number(saved, before, inside, taxa, names):
    text = f"{before}begin trees; {inside} tree * 'a=b' = (3:1,1:1,2:1); end;"
    assert [tip.name for tip in read_tree(saved(text), taxa=taxa).tips()] == names


@pytest.mark.parametrize(
    ("one", "other"), [("TNF-β", "TNF-δ"), ("猫", "犬"), ("Müller x", "Möller_x"), ("x♂", "x♀")]
)
def test_different_names_beyond_ascii_never_match(one, other):
    with pytest.raises(InputError, match="different taxa"):
        match_taxa(["a", one], ["a", other])
    assert match_taxa([one, other], [other, one]) == {one: 1, other: 0}


@pytest.mark.parametrize("in_tree", ["Müller_1", "Mu\u0308ller 1", "M__ller_1", "M_ller_1"])
def test_one_name_beyond_ascii_matches_as_other_programs_spell_it(in_tree):
    assert match_taxa([in_tree, "b"], ["b", "Müller 1"])[in_tree] == 1


def test_a_name_matches_across_encodings(saved):
    alignment = saved(">Šé\nAC\n>Šè\nAG\n".encode("cp1252"))
    problem = load_problem(alignment, saved("(Šè:1,Šé:1);"), "JC")
    assert np.array_equal(np.sort(problem.patterns["Šè"]), DNA.encode("AG"))


AWKWARD = [
    *("sp-1", "Homo sapiens", "Homo_sapiens", "homo_sapiens", "it's (a:1);[x]", "TNF-β", "TNF-δ"),
    *("猫", "A/Oita/3|x", "12-3", "1e-5-2", "-x", "3", "1", ".5", "end", "x" * 120, "x" * 121),
]


def test_portable_names_are_distinct_and_need_no_second_change():
    rng = random.Random(0)
    for _ in range(300):
        names = list({"".join(rng.choices("aA1e.-_ é'", k=rng.randint(1, 4))) for _ in range(20)})
        portable = portable_names(names)
        assert len({name.lower() for name in portable}) == len(names)
        assert all(re.fullmatch(r"[\w.][\w.-]*", name, re.ASCII) for name in portable)
        assert portable_names(portable) == portable


@needs_mb
@needs_iqtree
def test_every_program_reads_what_sequences_writes(command):
    tips = ",".join("'{}':0.{}".format(n.replace("'", "''"), i + 1) for i, n in enumerate(AWKWARD))
    Path("given.nwk").write_text(f"({tips});", encoding="utf-8")
    written = command("sequences", "--tree", "given.nwk", "--sites", 40, "--json").json
    data, tree = Path(written["alignment"]), Path(written["tree"])
    Path("run.nex").write_text(f"execute {data};\nmcmc ngen=10 samplefreq=1 nchains=1;\nsumt;\n")
    done = subprocess.run(["mb", "run.nex"], stdin=subprocess.DEVNULL, capture_output=True)
    assert b"Analysis completed" in done.stdout and b"Error" not in done.stdout
    options = ["-s", data, "-te", tree, "-m", "JC", "-blfix", "-keep-ident", "-quiet"]
    subprocess.run(["iqtree2", *options], check=True)
    right = re.search(r"Log-likelihood of the tree: (\S+)", Path(f"{data}.iqtree").read_text())[1]
    for each in (tree, Path("given.nwk")):
        found = log_likelihood(load_problem(data, each, "JC"), plf)
        assert found == pytest.approx(float(right), abs=1e-3)


@pytest.mark.parametrize(
    "form", ["#NEXUS\nbegin mrbayes;\n{}\nend;", "[#NEXUS]\nbegin mrbayes;\n{}\nend;", "\n\n{}"]
)
def test_a_command_file_needs_no_header(saved, form):
    data = saved(nexus(LINES.replace("ant", "O'Brien")))
    path = saved(form.format(f'set [a [b]] usebeagle = no; exe "{data}";'))
    script = Script(path)
    assert script.notices == [f"{path}:3 turns BEAGLE off. It stays on for this run."]
    assert "usebeagle = yes;" in script.copies()[path]
    assert data in script.copies()
