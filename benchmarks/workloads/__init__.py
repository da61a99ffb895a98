"""One module for each family of workloads. Importing a module registers its workloads."""

from importlib import import_module

from benchmarks.workload import WORKLOADS

for family in (
    "rbf",
    "calls",
    "fallback",
    "maps",
    "ode",
    "integrate",
    "long_reverse",
    "pinn",
    "pairs",
    "matmul",
    "arrays",
    "programs",
    "nests",
    "first_calls",
    "decode",
    "joint",
    "nuts",
    "resnet",
    "draws",
    "monte_carlo",
    "sparse",
    "saving",
    "growth",
    "gpu",
):
    import_module(f"{__name__}.{family}")

__all__ = ["WORKLOADS"]
