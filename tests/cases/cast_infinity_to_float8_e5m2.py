"""A cast of infinity to float8_e5m2 saturates to 57344, although that dtype has an infinity.

Reported in https://github.com/tile-ai/tilelang/issues/2944
"""

import tilelang.language as T
import torch


@T.prim_func
def kernel(X: T.Tensor((32,), T.float32), Y: T.Tensor((32,), T.float32)):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(32):
            Y[i] = T.cast(T.cast(X[i], T.float8_e5m2), T.float32)


def make_inputs():
    x = torch.arange(32.0)
    x[5] = torch.inf
    return [x, torch.zeros(32)]


def reference(x, y):
    return {1: x.to(torch.float8_e5m2).float()}
