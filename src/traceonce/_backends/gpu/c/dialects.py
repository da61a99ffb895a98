"""The preludes that give a kernel's text the same meaning in CUDA C++ and in OpenCL C."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from traceonce._schedule.grids.limits import GROUP_SIZE


class KernelSource(NamedTuple):
    """The text of one kernel. Its name comes from that text, so equal kernels compile once."""

    name: str
    text: str
    helpers: tuple[str, ...]
    """The definitions that it needs, each after those that it needs in turn."""


class Dialect(NamedTuple):
    prelude: str

    def module(self, kernels: Iterable[KernelSource]) -> str:
        """The text to compile for some kernels."""
        kernels = list(kernels)
        helpers = dict.fromkeys(helper for each in kernels for helper in each.helpers)
        return "\n".join([self.prelude, *helpers, *(each.text for each in kernels)])


# It must be compiled with `--fmad=false`, since the graph decides which multiply-adds fuse.
CUDA = Dialect(f"""\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32; typedef double f64;
#define KERNEL extern "C" __global__ __launch_bounds__({GROUP_SIZE}) void
#define FUNCTION static __device__ inline
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define RESTRICT __restrict__
#define THREAD ((i32)threadIdx.x)
#define GROUP ((i64)blockIdx.x)
#define GROUPS ((i64)gridDim.x)
#define BARRIER() __syncthreads()
#define I64(x) x##LL
#define U64(x) x##ULL
#define f32_from_bits(x) __uint_as_float(x)
#define f32_bits(x) __float_as_uint(x)
#define f64_from_bits(x) __longlong_as_double((i64)(x))
#define f64_bits(x) ((u64)__double_as_longlong(x))
#define compare_and_swap_u32(p, old, value) atomicCAS(p, old, value)
#define compare_and_swap_u64(p, old, value) atomicCAS(p, old, value)
#define multiply_high(x, y) __mul64hi(x, y)
#define atomic_max_u32(p, value) atomicMax(p, value)
#define atomic_add_u32(p, value) atomicAdd(p, value)
#define atomic_add_u64(p, value) atomicAdd(p, value)
#define NATIVE_ATOMIC_ADD(p, value) atomicAdd(p, value)
FUNCTION f32 f16_from_bits(u16 x) {{
  f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y;
}}
FUNCTION u16 f16_bits(f32 x) {{
  u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;
}}
""")

OPENCL = Dialect(f"""\
#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef float f32;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#define KERNEL __kernel __attribute__((reqd_work_group_size({GROUP_SIZE}, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define RESTRICT restrict
#define THREAD ((i32)get_local_id(0))
#define GROUP ((i64)get_group_id(0))
#define GROUPS ((i64)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define I64(x) x##L
#define U64(x) x##UL
#define f32_from_bits(x) as_float((u32)(x))
#define f32_bits(x) as_uint(x)
#define f64_from_bits(x) as_double((u64)(x))
#define f64_bits(x) as_ulong(x)
#define compare_and_swap_u32(p, old, value) atomic_cmpxchg(p, old, value)
#define compare_and_swap_u64(p, old, value) atom_cmpxchg(p, old, value)
#define multiply_high(x, y) mul_hi(x, y)
#define atomic_max_u32(p, value) atomic_max(p, value)
#define atomic_add_u32(p, value) atomic_add(p, value)
#define atomic_add_u64(p, value) atom_add(p, value)
FUNCTION f32 f16_from_bits(u16 x) {{ return vload_half(0, (const half*)&x); }}
FUNCTION u16 f16_bits(f32 x) {{ u16 y; vstore_half_rte(x, 0, (half*)&y); return y; }}
""")
