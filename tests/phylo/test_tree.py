import pytest

from streamhw.phylo.problem import match_taxa
from streamhw.phylo.tree import read_tree
from streamhw.util.errors import InputError


def nested(clade):
    return [(nested(c) if c.children else c.name, c.length) for c in clade.children]


@pytest.mark.parametrize(
    "text",
    [
        "((a:1,b c:0.5):0.25,d:0);",
        "((a:1.,'b c':.5)95/100:2.5E-1,d:0)root:0.1",
        '[&R] ((a[&x={1,2}]:[&rate=1]1, "b c" : 0.5)\r\n[a [nested] note]:0.25,d:0);\r\n\r\n',
        "((a:1,'b \nc':0.\n5):0.25,d:0);",
        "(((a:1,(b c:0.25):0.25):0.25,d:0):7);",
        "#NEXUS\nbegin trees; translate 1 a, 2 'b c', 3 d;\n"
        "tree one [&lnP=-1] = [&U] ((1:1,2:0.5):0.25,3:0);\nend;",
    ],
)
def test_every_spelling_gives_the_same_tree(saved, text):
    assert nested(read_tree(saved(text))) == [([("a", 1), ("b c", 0.5)], 0.25), ("d", 0)]


def test_a_quoted_name_may_hold_anything(saved):
    assert nested(read_tree(saved("('it''s (a:1);[x]':1,b:2);")))[0] == ("it's (a:1);[x]", 1)


def test_short_and_negative_branches_can_be_raised(saved):
    tree = read_tree(saved("(a:-0.1,b:0,c:1);"), shortest=0.5)
    assert nested(tree) == [("a", 0.5), ("b", 0.5), ("c", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a:1,b);", "branch length is missing above b"),
        ("((a:1,b:1),c:1);", "missing above the common ancestor of a and b"),
        ("(a:1,b:-0.1);", "above b is -0.1"),
        ("(a:1,b:1e999);", "above b is inf"),
        ("(a:1,b:nan);", "unexpected 'nan"),
        ("(a:1,a:1);", "taxon a is repeated"),
        ("(a:1,:1);", "tip 2 has no name"),
        ("(a:0,5,b:0,5);", "taxon 5 is repeated"),
        ("(a:1);", "only one taxon"),
        ("((a:1,b:1):1,c:1", "before its parentheses are closed"),
        ("(a:1,b:1));", "line 1, column 10"),
        ("(a:1,\n'b:1);", "line 2, column 1"),
        ("(a:1,b:1);(a:1,b:2);", "several trees"),
        (">a\nACGT", "not Newick"),
        (" \n", "no tree"),
    ],
)
def test_a_bad_tree_is_refused_with_the_place(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_tree(saved(text))


def test_names_match_across_the_spellings_that_programs_use():
    in_tree = ["Homo_sapiens", "Pan paniscus", "AB123.1", "A_Oita_3", "x y", "x_y"]
    in_alignment = ["x_y", "x y", "A/Oita/3", "AB123.1 Gorilla", "Pan_paniscus", "Homo sapiens"]
    rows = match_taxa(in_tree, in_alignment)
    assert [rows[name] for name in in_tree] == [5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("in_tree", "in_alignment", "message"),
    [
        (["a", "b", "c"], ["a", "b"], "Missing from the alignment: c"),
        (["a", "b"], ["a", "b", "c"], "Missing from the tree: c"),
        (["a", "Gorila"], ["a", "Gorilla"], "Is the tree's Gorila the alignment's Gorilla"),
        (["a", "b"], ["a one", "a two", "b"], "taxon a is repeated in the alignment"),
    ],
)
def test_taxa_that_do_not_match_are_named(in_tree, in_alignment, message):
    with pytest.raises(InputError, match=message):
        match_taxa(in_tree, in_alignment)
