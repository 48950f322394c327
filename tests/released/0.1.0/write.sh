#!/usr/bin/env bash
# How the files here were written, by streamhw 0.1.0. Do not run it again: they stay as they are.
set -euo pipefail
streamhw() { python -m streamhw "$@"; }
streamhw build kernels.py:scale --out build
streamhw package kernels.py:inc --interface stream --bus-width 8 --out stream
streamhw package kernels.py:inc --out dma
streamhw record job.py --trace job.trace
streamhw record every_node.py --trace every_node.trace
streamhw profile job.trace --out profile
streamhw replay job.trace --sample --json >replay.json
streamhw sweep kernels.py:scale --config sweep.toml --out sweep
streamhw sweep --trace job.trace --fcas 1,2 --device xc7z020 --confirm 0 --out ranking
streamhw estimate kernels.py:scale --device device.toml --json >estimate.json
streamhw interference kernels.py:inc --seeds 1 --out interference
streamhw calibrate --out machine
streamhw advise plain.py --out advice --extract extracted
streamhw run kernels.py:scale --size 100000 --no-fpga --out run
streamhw sequences --taxa 4 --sites 20 --out sequences
cp "$(find "$STREAMHW_CACHE" -name 'history*.json')" history.json
# calls.json lists each trace's calls as that release's `Trace` gave them.
