import pytest

from streamhw.api.loading import load_kernel
from tests.frontend.harness import kernel_of
from tests.rtl.core import kernels
from tests.tools.distribute.kernels import assert_splits, language_examples, with_engine

NAMES = "products window edges filtered totals float_sum running checksum counts weights"
EXAMPLES = list(language_examples())
assert EXAMPLES, "the front end's examples were not found"


@pytest.mark.parametrize("name", [*NAMES.split(), "image", "padded"])
def test_jobs_in_any_order_give_the_whole_calls_result(name):
    assert assert_splits(getattr(kernels, name), cuts=[(23, 1), (148, 5)]) > 1


@pytest.mark.parametrize("name", ["fir", "drawdown", "histogram", "iir"])
def test_native_code_runs_the_jobs(name):
    assert assert_splits(load_kernel(name), with_engine("native"), cuts=[(200, 16)]) > 1


@pytest.mark.parametrize(
    "code",
    [pytest.param(c, marks=[pytest.mark.long] * (n % 12 > 0)) for n, c in enumerate(EXAMPLES)],
)
def test_the_languages_examples_split(code):
    # Each histogram is a pair, and a kernel returns a flat tuple.
    assert_splits(kernel_of(f"sum(({code}), ())" if "np.histogram" in code else code))
