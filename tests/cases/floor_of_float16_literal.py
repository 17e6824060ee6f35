"""T.floor(T.float16(2.9999)) is folded to 2, although that float16 value is 3.

Reported in https://github.com/tile-ai/tilelang/issues/2945
"""

import tilelang.language as T
import torch


@T.prim_func
def kernel(X: T.Tensor((32,), T.float16), Y: T.Tensor((32,), T.float16)):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(32):
            Y[i] = X[i] + T.floor(T.float16(2.9999))


def make_inputs():
    return [torch.arange(32).half(), torch.zeros(32, dtype=torch.float16)]


def reference(x, y):
    return {1: x + torch.tensor(2.9999, dtype=torch.float16).floor()}
