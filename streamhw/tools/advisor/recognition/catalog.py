"""What is known of a value, and the role of each NumPy operation in an idiom.

This classifies source text, in a process that may not import NumPy. It does not say what builds.
"""

import ast
import math
from enum import Enum, auto
from typing import Any, NamedTuple

ARRAY, SPARSE, SCALAR, SEQUENCE = "array", "sparse", "scalar", "sequence"
KEY, OTHER, UNKNOWN = "key", "other", "unknown"
#: The `dtype` of a KEY that holds an array or a list, and that part of its `value`.
FANCY = "fancy"


class Fact(NamedTuple):
    """A KEY's `value` has a part for each axis. A slice is `(anchor, start, stop, step)`, where
    `anchor` is the text of what `start` is added to, and is empty once a run has given numbers.
    A SPARSE matrix's `value` is the number of its entries.
    """

    kind: str = UNKNOWN
    #: NumPy's name. For Python's own numbers, and from source alone: bool, int, float or complex.
    dtype: str = ""
    ndim: int | None = None
    shape: tuple[int, ...] = ()
    #: In bytes.
    strides: tuple[int, ...] = ()
    itemsize: int = 0
    value: Any = None

    @property
    def is_array(self) -> bool:
        return self.kind == ARRAY

    @property
    def may_be_array(self) -> bool:
        return self.kind in (ARRAY, UNKNOWN)

    @property
    def size(self) -> int:
        return self.value if self.kind == SPARSE else math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """An axis that is broadcast holds its data once."""
        if self.kind == SPARSE:
            return self.size * (self.itemsize + 4)
        sizes = (size for size, step in zip(self.shape, self.strides, strict=True) if step)
        return math.prod(sizes) * self.itemsize if self.size else 0


def array(ndim: int | None = None, dtype: str = "") -> Fact:
    return Fact(ARRAY, dtype, ndim) if ndim is None or ndim > 0 else Fact(SCALAR, dtype, 0)


def scalar(dtype: str = "") -> Fact:
    return Fact(SCALAR, dtype, 0)


def of_literal(value: object) -> Fact:
    if isinstance(value, bool | int | float | complex):
        return Fact(SCALAR, type(value).__name__, 0, value=value)
    return Fact(SEQUENCE if isinstance(value, tuple | list) else OTHER, value=value)


#: Where a statement holds several idioms, it goes by the first of these.
IDIOMS = ("matmul", "matvec", "stencil", "scatter", "gather", "reduction", "transpose", "stream")


class Role(Enum):
    OPERAND = auto()
    CONSTANT = auto()
    #: What stands between the brackets of an INDEX.
    KEY = auto()
    INDEX = auto()
    VIEW = auto()
    TRANSPOSE = auto()
    MAP = auto()
    COPY = auto()
    REDUCE = auto()
    PRODUCT = auto()
    TAKE = auto()
    PUT = auto()
    WINDOW = auto()
    #: `target[key] = value`
    STORE = auto()
    #: `target += value`
    UPDATE = auto()
    #: A library call that is no idiom, but needs its arrays on the host.
    FOREIGN = auto()


OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Invert: "invert",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PREDICATES = words(
    """less less_equal greater greater_equal equal not_equal isnan isinf isfinite isclose signbit
    isneginf isposinf logical_and logical_or logical_not logical_xor"""
)
UFUNCS = (
    PREDICATES
    | (frozenset(OPERATORS.values()) - {"matmul"})
    | words(
        """abs absolute fabs sign sqrt cbrt square reciprocal exp exp2 expm1 log log2 log10 log1p
        logaddexp logaddexp2 sin cos tan arcsin arccos arctan arctan2 asin acos atan atan2 sinh cosh
        tanh arcsinh arccosh arctanh asinh acosh atanh hypot floor ceil trunc rint maximum minimum
        fmax fmin mod fmod true_divide float_power pow copysign heaviside ldexp conj conjugate
        deg2rad rad2deg radians degrees bitwise_not bitwise_count gcd lcm nextafter"""
    )
)

_NUMPY = {
    Role.MAP: UFUNCS
    | words(
        """where clip round around fix nan_to_num angle sinc outer cross polyval select copyto
        linalg.outer linalg.cross"""
    ),
    Role.COPY: words("copy astype array ascontiguousarray asfortranarray roll"),
    Role.REDUCE: words(
        """sum prod mean average std var min max amin amax ptp argmin argmax any all count_nonzero
        nansum nanprod nanmean nanstd nanvar nanmin nanmax nanargmin nanargmax trace trapezoid trapz
        allclose array_equal linalg.norm linalg.vector_norm"""
    ),
    Role.PRODUCT: words(
        """dot matmul inner vdot vecdot matvec vecmat einsum tensordot linalg.matmul linalg.vecdot
        linalg.multi_dot linalg.tensordot linalg.matrix_power"""
    ),
    Role.TAKE: words("take take_along_axis choose compress extract interp"),
    Role.PUT: words("put put_along_axis putmask place bincount histogram histogram2d"),
    Role.WINDOW: words("diff ediff1d gradient convolve correlate"),
    Role.TRANSPOSE: words("transpose swapaxes moveaxis rollaxis matrix_transpose permute_dims"),
    Role.VIEW: words(
        """asarray asanyarray reshape ravel squeeze expand_dims broadcast_to atleast_1d atleast_2d
        real imag flip fliplr flipud diagonal lib.stride_tricks.sliding_window_view"""
    ),
}
_SCIPY = {
    Role.MAP: {
        f"special.{name}"
        for name in words(
            "erf erfc expit logit ndtr ndtri gamma gammaln digamma psi xlogy xlog1py log1p expm1"
        )
    },
    Role.REDUCE: words("linalg.norm special.logsumexp integrate.trapezoid"),
    Role.WINDOW: words(
        """signal.convolve signal.correlate signal.convolve2d signal.correlate2d ndimage.convolve
        ndimage.correlate ndimage.convolve1d ndimage.correlate1d ndimage.laplace ndimage.sobel
        ndimage.uniform_filter ndimage.gaussian_filter"""
    ),
}
_METHODS = {
    Role.MAP: words("clip round conj conjugate"),
    Role.COPY: words("copy astype flatten"),
    Role.REDUCE: words("sum prod mean std var min max argmin argmax any all trace"),
    Role.PRODUCT: words("dot"),
    Role.TAKE: words("take compress"),
    Role.PUT: words("put"),
    Role.TRANSPOSE: words("transpose swapaxes"),
    Role.VIEW: words("reshape ravel squeeze view diagonal"),
    Role.FOREIGN: words(
        """sort argsort partition cumsum cumprod nonzero searchsorted repeat fill tolist tobytes
        tofile"""
    ),
}
_UFUNC_METHODS = {"reduce": Role.REDUCE, "reduceat": Role.REDUCE, "at": Role.PUT, "outer": Role.MAP}

FUNCTIONS: dict[str, Role] = {
    **{f"numpy.{name}": role for role, names in _NUMPY.items() for name in names},
    **{f"scipy.{name}": role for role, names in _SCIPY.items() for name in names},
    **{f"numpy.{name}.{how}": role for name in UFUNCS for how, role in _UFUNC_METHODS.items()},
    **{f"builtins.{name}": Role.REDUCE for name in ("sum", "min", "max", "any", "all")},
    "builtins.abs": Role.MAP,
    "builtins.print": Role.FOREIGN,
}
METHODS = {name: role for role, names in _METHODS.items() for name in names}
ATTRIBUTES = {"T": Role.TRANSPOSE, "mT": Role.TRANSPOSE} | dict.fromkeys(
    ("real", "imag"), Role.VIEW
)

#: Packages whose other functions are FOREIGN.
LIBRARIES = words("numpy scipy sklearn skimage pandas matplotlib PIL cv2 h5py pickle")
#: These look at an array's header, not at its data.
INQUIRIES = words(
    """shape ndim size isscalar iscomplexobj result_type dtype finfo iinfo issubdtype errstate
    zeros_like ones_like empty_like full_like"""
)
#: NumPy's functions that make an array, and are no idiom.
MAKERS = words(
    """zeros ones empty full eye identity arange linspace logspace geomspace zeros_like ones_like
    empty_like full_like meshgrid indices fromiter frombuffer fromfile fromfunction load loadtxt
    genfromtxt concatenate concat stack vstack hstack dstack column_stack block append insert delete
    tile repeat pad sort unique cumsum cumprod cumulative_sum diag tril triu kron vander cov
    corrcoef isin atleast_3d broadcast_arrays resize memmap ndarray polyfit rot90"""
)
INDEX_MAKERS = words(
    """argsort argpartition lexsort nonzero flatnonzero argwhere where searchsorted digitize ix_
    triu_indices tril_indices diag_indices diag_indices_from triu_indices_from tril_indices_from
    unravel_index ravel_multi_index setdiff1d union1d intersect1d permutation"""
)
