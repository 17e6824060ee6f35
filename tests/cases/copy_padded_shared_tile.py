"""T.copy of the first 32 of a shared tile's 40 columns becomes a contiguous bulk store on sm_90a.

Reported in https://github.com/tile-ai/tilelang/issues/2581
"""

import tilelang.language as T
import torch


@T.prim_func
def kernel(X: T.Tensor((16, 32), T.float32), Y: T.Tensor((16, 32), T.float32)):
    with T.Kernel(1, threads=128):
        padded = T.alloc_shared((16, 40), T.float32)
        for i, j in T.Parallel(16, 32):
            padded[i, j] = X[i, j] + 1
        T.copy(padded[:, :32], Y)


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(16, 32, generator=generator), torch.zeros(16, 32)]


def reference(x, y):
    return {1: x + 1}
