"""`make bench`, or `make bench ARGS="overhead soak"`. Each benchmark gets a process of its own."""

import os
import subprocess
import sys

NAMES = ("overhead", "reading", "soak", "stress", "causes", "advice", "real_jobs", "on_jax")
NAMES += ("costs", "tune", "sampler", "whole_jobs", "side_by_side", "cost_parts")
NAMES += ("verify", "patches")

chosen = sys.argv[1:] or NAMES
if unknown := [name for name in chosen if name not in NAMES]:
    sys.exit(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(NAMES)}")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow picks this by the make of CPU, and without it traces no allocation.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
for name in chosen:
    print(f"\n## {name}\n", flush=True)
    python = os.environ["PROFCB_JAX_PYTHON"] if name == "on_jax" else sys.executable
    subprocess.run([python, "-m", f"benchmarks.{name}"], check=True)
