"""T.finalize_reducer with batch=2 reduces only the first 2 of 8 elements across threads.

Reported in https://github.com/tile-ai/tilelang/issues/2623
"""

import tilelang.language as T
import torch


@T.prim_func
def kernel(X: T.Tensor((8, 512), T.float32), RowSum: T.Tensor((8,), T.float32)):
    with T.Kernel(1, threads=128):
        tile = T.alloc_fragment((8, 512), T.float32)
        partial_sum = T.alloc_reducer((8,), T.float32, op="sum")
        row_sum = T.alloc_fragment((8,), T.float32)
        T.copy(X, tile)
        T.reducer_init(partial_sum)
        for i, j in T.Parallel(8, 512):
            T.reducer_update(partial_sum[i], tile[i, j])
        T.finalize_reducer(partial_sum, row_sum, batch=2)
        T.copy(row_sum, RowSum)


def make_inputs():
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(1, 10, (8, 512), generator=generator).float(), torch.zeros(8)]


def reference(x, row_sum):
    return {1: x.sum(dim=1)}
