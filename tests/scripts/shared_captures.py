"""Makes the captures that tests of reading share, so that they need not import TensorFlow."""

import json
import sys
from pathlib import Path

import profcb
from tests.support import workloads
from tests.support.reports import ODD_NAMES

folder = Path(sys.argv[1])
clocked = workloads.fit_with_slow_input(folder / "slow_fit", 0.04)
(folder / "slow_fit.json").write_text(json.dumps(clocked))
workloads.fit_with_slow_input(folder / "fast_fit", 0)
with profcb.Profiler(folder / "odd_names", (1, 3), verbose=False) as profiler:
    for number in profiler.iterate(range(3)):
        for name in ODD_NAMES:
            with profcb.span(name, number=number):
                profcb.mark("tick")
        profcb.counter("queue", number)
