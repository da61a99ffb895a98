"""The workloads of `make bench-gpu`, beside JAX and PyTorch on one card. `make bench` skips them."""

from benchmarks.workloads.gpu import kernels, resnet

__all__ = ["kernels", "resnet"]
