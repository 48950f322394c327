import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_wheel_has_one_import_name_and_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        tops = {name.split("/")[0] for name in archive.namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"streamhw"}

    program = (
        "import streamhw.cli, streamhw.sim, streamhw.designs\n"
        "print(streamhw.sim.__file__, streamhw.designs.__file__)\n"
        "assert streamhw.cli.main(['build', 'saxpy']) == 0\n"
        "assert streamhw.cli.main(['verify', 'saxpy', '--fcas', '2', '--fold', '2']) == 0"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert printed.count(str(tmp_path / "site" / "streamhw")) == 2
