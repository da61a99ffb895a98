"""The workloads of `make bench-gpu`, beside JAX and PyTorch on one card."""

from benchmarks.workloads.gpu import kernels, resnet

__all__ = ["kernels", "resnet"]
