"""What the benchmarks share. Each bench/AREA.py defines `run(rig: Rig) -> None`."""
from .loads import Exchange, FanOut, Load, Paced, Repeat
from .measure import Result, Target, cpu_ns
from .report import table
from .rig import Rig

__all__ = ["Exchange", "FanOut", "Load", "Paced", "Repeat", "Result", "Rig", "Target", "cpu_ns",
           "table"]
