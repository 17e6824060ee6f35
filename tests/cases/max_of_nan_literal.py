"""T.max of two literals is folded to NaN if the first is NaN; at run time it skips a NaN.

Reported in https://github.com/tile-ai/tilelang/issues/2882
"""

import tilelang.language as T
import torch


@T.prim_func
def kernel(X: T.Tensor((32,), T.float32), Y: T.Tensor((32,), T.float32)):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(32):
            Y[i] = X[i] * T.max(T.float32(float("nan")), T.float32(2))


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(32, generator=generator), torch.zeros(32)]


def reference(x, y):
    return {1: 2 * x}
