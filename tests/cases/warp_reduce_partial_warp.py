"""T.warp_reduce_sum in a block of 20 threads shuffles with lanes that do not exist.

Reported in https://github.com/tile-ai/tilelang/issues/2599
"""

import tilelang.language as T
import torch


@T.prim_func
def kernel(X: T.Tensor((20,), T.float32), Total: T.Tensor((20,), T.float32)):
    with T.Kernel(1, threads=20):
        thread = T.get_thread_binding()
        Total[thread] = T.warp_reduce_sum(X[thread])


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(1, 10, (20,), generator=generator).float(), torch.zeros(20)]


def reference(x, total):
    return {1: x.sum().expand(20)}
