"""Which idiom a statement in a Python loop is, and the nests of loops that are timed as one."""

import ast
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from streamhw.tools.advisor.recognition.loops import Access, LoopStatement, accesses_in, is_plain
from streamhw.tools.advisor.recognition.scopes import Scope, children, dotted, last_name


@dataclass(eq=False)
class Nest:
    node: ast.stmt | ast.expr
    scope: Scope
    statements: list[LoopStatement] = field(default_factory=list)

    @cached_property
    def is_plain(self) -> bool:
        return is_plain(self.node, self.scope)

    @cached_property
    def names(self) -> list[str]:
        """The variables, dotted, that its statements and bounds read."""
        found: list[str] = []
        for statement in self.statements:
            bounds = [bound for loop in statement.loops for bound in loop.bounds or ()]
            indices = [index.node for index in statement.target.indices]
            found.append(statement.target.array)
            for node in (statement.value, *indices, *bounds):
                found += _variables(node)
        return list(dict.fromkeys(found))

    def holds(self, node: ast.AST) -> bool:
        return node in self._nodes

    @cached_property
    def _nodes(self) -> set[ast.AST]:
        return set(ast.walk(self.node))


def _variables(node: ast.AST) -> list[str]:
    if name := dotted(node):
        return [name.removesuffix(".shape").removesuffix(".size")]
    parts = node.args if isinstance(node, ast.Call) else children(node)
    return [name for part in parts for name in _variables(part)]


def nests_in(scope: Scope, statements: list[LoopStatement]) -> list[Nest]:
    """Each statement goes with the outermost loop that it uses, or a plain nest around that."""
    nests: list[Nest] = []
    for statement in sorted(statements, key=lambda each: _start(each.used[0].node)):
        outer = statement.used[0].node
        around = (n for n in nests if n.node is outer or (n.holds(outer) and n.is_plain))
        if not (nest := next(around, None)):
            nests.append(nest := Nest(outer, scope))
        if all(other.node is not statement.node for other in nest.statements):
            nest.statements.append(statement)
    return nests


def _start(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def arrays_of(statement: LoopStatement) -> list[Access]:
    """The accesses that read data, and the target if it is an array's element."""
    indices = [index.node for index in statement.target.indices if index.is_indirect]
    inner = [each for node in indices for each in accesses_in(node, statement.counters)]
    is_element = any(
        isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        for node in ast.walk(statement.node)
    )
    return [*statement.reads, *inner, *[statement.target] * is_element]


def element_idiom(statement: LoopStatement) -> str | None:
    """For a statement that works on one element at a time."""
    return pass_idiom(statement) if is_plain(statement.value, statement.scope) else None


def pass_idiom(statement: LoopStatement) -> str | None:
    """What the loop makes of the statement, whether each pass takes an element or a row."""
    target, reads = statement.target, statement.reads
    if target.is_indirect:
        return "scatter"
    if not reads:
        return "stream" if statement.accumulates and target.counters else None
    if statement.reduced:
        return _reduction(statement) if statement.accumulates else None
    if product := _product_of_rows(statement):
        return product
    earlier = {each.position for each in reads if each.array == target.array} - {target.position}
    if _has_neighbours(reads) and len(earlier) != 1:
        return "stencil"
    if any(each.is_indirect for each in reads):
        return "gather"
    if any(_is_transposed(target, each) for each in reads):
        return "transpose"
    moving = {each.position for each in reads if each.array == target.array}
    return None if moving - {target.position} else "stream"


def _reduction(statement: LoopStatement) -> str:
    reduced, reads = statement.reduced, statement.reads
    direct = (index for each in reads for index in each.indices if not index.is_indirect)
    sliding = [index for index in direct if index.counters & reduced and index.counters - reduced]
    if any(not _is_flattened(index.node) for index in sliding):
        return "stencil"
    factors = [
        each for each in _factors(statement.value, statement.counters) if each.counters & reduced
    ]
    if len(factors) == 2 and statement.accumulates in ("add", "subtract"):
        left, right = (each.counters - reduced for each in factors)
        if left - right and right - left:
            return "matmul"
        is_sparse = any(each.is_indirect for each in factors) and statement.target.counters
        if left != right or is_sparse:
            return "matvec"
    return "gather" if any(each.is_indirect for each in reads) else "reduction"


def _is_flattened(index: ast.expr) -> bool:
    """`i * n + j` addresses a matrix, where `i + j` slides a window."""
    return any(isinstance(each, ast.Mult) for each in ast.walk(index))


def _factors(node: ast.expr, counters: frozenset[str]) -> list[Access]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _factors(node.left, counters) + _factors(node.right, counters)
    return list(accesses_in(node, counters)) if isinstance(node, ast.Subscript) else []


def _product_of_rows(statement: LoopStatement) -> str | None:
    """`y[i] = A[i] @ x`, and `C[i, j] = np.sum(A[i] * B[:, j])`."""
    match statement.value:
        case ast.BinOp(op=ast.MatMult(), left=left, right=right):
            pass
        case ast.Call(args=[left, right]) as call if last_name(call.func) in ("dot", "inner"):
            pass
        case ast.Call(func=ast.Attribute(attr="dot", value=left), args=[right]):
            pass
        case (
            ast.Call(args=[ast.BinOp(op=ast.Mult(), left=left, right=right)])
            | ast.Call(
                func=ast.Attribute(value=ast.BinOp(op=ast.Mult(), left=left, right=right)), args=[]
            )
        ) as call if last_name(call.func) == "sum":
            pass
        case _:
            return None
    sides = [list(accesses_in(side, statement.counters)) for side in (left, right)]
    one, other = (frozenset().union(*(each.counters for each in side)) for side in sides)
    if any(_slides(each) for side in sides for each in side):
        return "stencil"
    return "matmul" if one - other and other - one else "matvec" if one != other else None


def _slides(access: Access) -> bool:
    slices = (index for index in access.indices if isinstance(index.node, ast.Slice))
    return any(
        index.counters and getattr(index.node, "lower", None) and getattr(index.node, "upper", None)
        for index in slices
    )


def _has_neighbours(reads: list[Access]) -> bool:
    return any(
        one.array == other.array
        and one.order == other.order
        and not (one.is_indirect or other.is_indirect)
        and any(
            a.counters and a.text != b.text and not isinstance(a.node, ast.Slice)
            for a, b in zip(one.indices, other.indices, strict=False)
        )
        for one, other in combinations(reads, 2)
    )


def _is_transposed(target: Access, read: Access) -> bool:
    written, given = ([index.counters for index in each.indices] for each in (target, read))
    is_permuted = sorted(map(sorted, written)) == sorted(map(sorted, given)) and written != given
    return is_permuted and (len(target.order) > 1 or target.has_slices)
