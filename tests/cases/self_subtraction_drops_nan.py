"""X[i] - X[i] is simplified to 0, although it is NaN for an infinite or NaN X[i].

Reported in https://github.com/tile-ai/tilelang/issues/2638
"""

import tilelang.language as T
import torch


@T.prim_func
def kernel(X: T.Tensor((32,), T.float32), IsFinite: T.Tensor((32,), T.int32)):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(32):
            IsFinite[i] = T.if_then_else(X[i] - X[i] == 0, 1, 0)


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(32, generator=generator)
    x[3], x[9] = torch.inf, torch.nan
    return [x, torch.zeros(32, dtype=torch.int32)]


def reference(x, is_finite):
    return {1: x.isfinite().int()}
