"""An operator's Verilog, read by Yosys and unrolled in SMT-LIB, against a specification."""

import bitwuzla

from streamhw.devices.synthesis import find_tool
from streamhw.util.cache import cached_directory, digest

_SCRIPT = (
    "read_verilog unit.v; setattr -mod -unset keep_hierarchy; prep -flatten -top unit; "
    "memory_map; opt_clean; dffunmap; write_btor unit.btor"
)
_RELATIONS = {
    "eq": "=",
    "neq": "distinct",
    **{f"{sign}{order}t": f"bv{sign}{order}t" for sign in "us" for order in "lg"},
    **{f"{sign}{order}te": f"bv{sign}{order}e" for sign in "us" for order in "lg"},
}
_FUNCTIONS = {
    **{name: f"bv{name}" for name in "not neg and or xor xnor add sub mul".split()},
    **{name: f"bv{name}" for name in ("redand", "redor", "redxor")},
    "sll": "bvshl",
    "srl": "bvlshr",
    "sra": "bvashr",
    "concat": "concat",
}
_INDEXED = {"slice": "extract", "uext": "zero_extend", "sext": "sign_extend"}


def _btor(verilog):
    tool = find_tool("yosys")

    def convert(directory):
        (directory / "unit.v").write_text(verilog)
        tool.run(["-q", "-p", _SCRIPT], directory, "Reading Verilog", 300)

    entry = cached_directory("btor", digest(verilog, _SCRIPT, tool.version), convert)
    lines = (line.split(";")[0].split() for line in (entry / "unit.btor").read_text().splitlines())
    return [words for words in lines if words]


def _term(kind, arguments, cycle):
    nodes = [f"n{argument}_{cycle}" for argument in arguments]
    if kind == "const":
        return f"#b{arguments[0]}"
    if kind == "ite":
        return f"(ite (= {nodes[0]} #b1) {nodes[1]} {nodes[2]})"
    if kind in _INDEXED:
        indices = " ".join(arguments[1 : 3 if kind == "slice" else 2])
        return f"((_ {_INDEXED[kind]} {indices}) {nodes[0]})"
    if kind in _RELATIONS:
        return f"(ite ({_RELATIONS[kind]} {nodes[0]} {nodes[1]}) #b1 #b0)"
    count = 1 if kind in ("not", "neg") or kind.startswith("red") else 2
    return f"({_FUNCTIONS[kind]} {' '.join(nodes[:count])})"


def _unrolled(btor, latency):
    """Defines `a`, `b` and `c` as the operands in cycle 0, and `y` as the result in `latency`.

    The registers' first values and all later operands are left free.
    """
    sorts = {line[0]: f"(_ BitVec {line[3]})" for line in btor if line[1] == "sort"}
    nexts = {line[3]: line[4] for line in btor if line[1] == "next"}
    (output,) = [line[2] for line in btor if line[1] == "output"]
    for cycle in range(latency + 1):
        for node, kind, sort, *arguments in btor:
            if kind in ("sort", "next", "init", "output"):
                continue
            name, sort = f"n{node}_{cycle}", sorts[sort]
            if kind == "input" or (kind == "state" and not cycle):
                yield f"(declare-const {name} {sort})"
            else:
                is_state = kind == "state"
                term = f"n{nexts[node]}_{cycle - 1}" if is_state else _term(kind, arguments, cycle)
                yield f"(define-fun {name} () {sort} {term})"
            if kind == "input" and not cycle and arguments in (["a"], ["b"], ["c"]):
                yield f"(define-fun {arguments[0]} () {sort} {name})"
            if node == output and cycle == latency:
                yield f"(define-fun y () {sort} {name})"


def _solve(problem, ports, seconds):
    options = bitwuzla.Options()
    options.set(bitwuzla.Option.PRODUCE_MODELS, True)
    options.set(bitwuzla.Option.TIME_LIMIT_PER, 1000 * seconds)
    # Abstracting a product pays only where its value does not matter.
    options.set(bitwuzla.Option.ABSTRACTION, False)
    parser = bitwuzla.Parser(bitwuzla.TermManager(), options)
    parser.parse(problem, True, False)
    solver = parser.bitwuzla()
    verdict = solver.check_sat()
    if verdict == bitwuzla.Result.UNKNOWN:
        raise TimeoutError(f"neither proved nor refuted in {seconds} s")
    if verdict == bitwuzla.Result.UNSAT:
        return None
    return [int(solver.get_value(parser.parse_term(port)).value(2), 2) for port in ports]


def counterexample(verilog, latency, claim, cases=(), seconds=1800):
    """None if the claim holds for module `unit`, else operands for which it does not.

    `cases` are conditions to take one at a time, which can be far quicker. They need not cover
    everything: the last question is always about whatever they leave.
    """
    btor = _btor(verilog)
    ports = [port for port in "abc" if ["input", port] in (line[1::2] for line in btor)]
    problem = "\n".join(["(set-logic QF_BVFP)", *_unrolled(btor, latency)])
    for case in [*cases, f"(not (or false false {' '.join(cases)}))"]:
        if found := _solve(f"{problem} (assert {case}) (assert (not {claim}))", ports, seconds):
            return found
    return None
