"""`streamhw list`"""

import argparse
import inspect

from streamhw.cli.options import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.api.loading import bundled_names, load_kernel
    from streamhw.devices import board_names, device_names
    from streamhw.util.rendering import render

    summaries = {
        name: (inspect.getdoc(load_kernel(name)) or "").partition("\n")[0]
        for name in bundled_names()
    }
    data = {"designs": summaries, "devices": device_names(), "boards": board_names()}
    return Outcome(data, render(__package__, "list.txt", **data))
