"""Writes the cases of each cases_*.py file. Usage: dump_runtime_cases.py OUT."""

import runpy
from pathlib import Path

for family in sorted(Path(__file__).parent.glob("cases_*.py")):
    runpy.run_path(str(family))
