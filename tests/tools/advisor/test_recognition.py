import pytest

from streamhw.tools.advisor.recognition.scanning import scan

SETUP = """\
a, b, c = np.ones(50), np.ones(50), np.ones(50)
M, N, idx, s = np.ones((50, 50)), np.ones((50, 50)), np.arange(50), 0.0
"""
STATEMENTS = [
    ("c = a + 2 * b", "stream"),
    ("c = a[idx]", "gather"),
    ("c[idx] = a", "scatter"),
    ("np.add.at(c, idx, a)", "scatter"),
    ("N = M.T.copy()", "transpose"),
    ("s = (a * b).sum()", "reduction"),
    ("c[1:-1] = a[:-2] + a[2:]", "stencil"),
    ("c = M @ a", "matvec"),
    ("N = np.dot(M, M)", "matmul"),
    ("for i in range(50): c[i] = a[i] + b[i]", "stream"),
    ("for i in range(50): c[i] = a[idx[i]]", "gather"),
    ("for i in range(50): c[idx[i]] = a[i]", "scatter"),
    ("for i in range(50): s += a[i]", "reduction"),
    ("for i in range(1, 49): c[i] = a[i - 1] + a[i + 1]", "stencil"),
    ("c[:] = a[:25].sum() + a[25:].sum()", "reduction"),
    ("s = a[:25] + a[25:]", "stream"),
    ("c = np.roll(a, 1) - a", "stencil"),
    ("s = a @ b", "reduction"),
    ("c = np.einsum('ij,j', M, a)", "matvec"),
    ("N = np.einsum('ij->ji', M)", "transpose"),
    ("c = a[a > 0]", "gather"),
    ("s = sum(a[i] * b[i] for i in range(50))", "reduction"),
    ("for i, j in np.ndindex(5, 5): N[i, j] = M[j, i]", "transpose"),
    ("for i, j in np.ndindex(5, 5): c[i] += M[i, j] * a[j]", "matvec"),
    ("for i, j, k in np.ndindex(5, 5, 5): N[i, j] += M[i, k] * M[k, j]", "matmul"),
    ("for i, j in np.ndindex(5, 3): c[i] += a[i + j] * b[j]", "stencil"),
    ("for i in range(1, 50): c[i] = c[i - 1] + a[i]", None),
    ("s = a[3] + len(b)", None),
    ("words = ['x'] + ['y']", None),
]


@pytest.mark.parametrize(("code", "idiom"), STATEMENTS)
def test_the_source_and_a_run_show_the_same_idiom(observe, tmp_path, code, idiom):
    (tmp_path / "job.py").write_text(SETUP + code)
    for found in scan([str(tmp_path / "job.py")]).findings, observe(SETUP + code, {})[0].instances:
        assert [(each.line, each.idiom) for each in found] == [(3, idiom)] * bool(idiom)


def test_the_run_tells_an_element_from_a_gather(advise):
    text = "def one(p, q): return p[q]\ndef many(p, q): return p[q]\n"
    found = advise(text + "one(np.ones(9), 2), many(np.ones(9), np.arange(4))").json["idioms"]
    assert [(each["function"], each["idiom"], each["bytes"]) for each in found] == [
        ("many", "gather", 72 + 32 + 32)
    ]


def test_static_runs_nothing_and_follows_imports(command, tmp_path):
    (tmp_path / "own.py").write_bytes(b"\xef\xbb\xbfimport numpy as np\r\ny = np.ones(3) * 2\r\n")
    (tmp_path / "job.py").write_text("import own\nopen('ran', 'w')")
    (found,) = command("advise", "job.py", "--static", "--json").json["idioms"]
    assert (found["file"].endswith("own.py"), found["code"]) == (True, "y = np.ones(3) * 2")
    assert not (tmp_path / "ran").exists()


def test_a_pattern_names_an_idiom_of_the_users(advise, tmp_path):
    (tmp_path / "mine").write_text("# BLAS\naxpy: $a * $x + $y where $a is scalar, $x is array\n")
    found = advise("x = np.ones(5)\ny = x + x * 2.0\nz = x * x + x", "--patterns", "mine").json
    assert {each["line"]: each["idiom"] for each in found["idioms"]} == {4: "axpy", 5: "stream"}


def test_a_bad_pattern_is_refused_with_its_line(advise, tmp_path):
    (tmp_path / "mine").write_text("\naxpy: $a * * $x")
    finished = advise("", "--patterns", "mine")
    assert (finished.status, "mine:2" in finished.err) == (2, True)
