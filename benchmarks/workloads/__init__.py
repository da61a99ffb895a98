"""One module for each family of workloads. Importing a module registers its workloads."""

from benchmarks.workload import WORKLOADS
from benchmarks.workloads import calls, growth, maps, rbf

__all__ = ["WORKLOADS", "calls", "growth", "maps", "rbf"]
