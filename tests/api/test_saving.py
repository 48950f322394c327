import json
from pathlib import Path

import pytest

from tests.packaging import chains

DESIGN, CHAIN = (f"{chains.__file__}:{name}" for name in ("axpy", "small"))


@pytest.mark.slow
def test_a_chain_builds_with_the_keys_of_a_kernel(command):
    kernel, chain = (command("build", each, "--json").json for each in (DESIGN, CHAIN))
    assert kernel.keys() == chain.keys()
    assert (chain["fcas"], chain["items_per_cycle"]) == (3, 1)
    assert Path(chain["report"]).parent.name == chain["top"].removesuffix("_chain")
    assert Path(chain["verilog"][0]).read_text() == chains.small.verilog
    assert all(
        f"Kernel {name}, " in Path(chain["report"]).read_text() for name in ("axpy", "stats")
    )
    assert (
        json.loads(Path(chain["manifest"]).read_text())["ports"]["m_axi_gmem"]["m_axi_gmem_rdata"]
        == 64
    )
