"""Nests of scalar loops, decorated and otherwise unchanged, against serial Numba."""

from benchmarks.programs import PROGRAMS
from benchmarks.workload import Faster
from benchmarks.workloads.programs import add

SIZES = {
    "filter_image": 400,
    "matrix_product": 200,
    "column_sums": 2000,
    "clamped_blur": 400,
    "heat_cube": 80,
    "distance_matrix": 500,
    "coulomb_energy": 1500,
    "nearest_centre": 30_000,
    "shortest_paths": 200,
    "escape_times": 400,
    "pair_histogram": 1500,
    "most_likely_path": 3000,
    "backtrack": 2000,
    "simplex": 100,
    "local_alignment": 1000,
    "american_puts": 600,
    "lomb_scargle": 450,
    "catchment_runoff": 1000,
    "back_projection": 140,
    "page_rank": 12_000,
}
TARGETS = {"filter_image": 4, "matrix_product": 8, "column_sums": 3}
TARGETS |= dict.fromkeys(("most_likely_path", "backtrack", "simplex"), 1)

for program in PROGRAMS:
    if (name := program.__name__) in SIZES:
        add("nest", program, SIZES[name], Faster(TARGETS.get(name, 0.9), "Numba"))
