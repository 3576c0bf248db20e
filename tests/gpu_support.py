"""Simulate a GPU on the CPU, so that the local backend's CUDA paths run, apart from their kernels."""

import weakref
from contextlib import contextmanager
from itertools import pairwise

import pytest
import torch
from torch.nn.attention.varlen import varlen_attn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from samrpo.backends import varlen
from samrpo.backends.local import decoding, memory, precision


def plain_varlen_attn(query, key, value, query_bounds, key_bounds, most_queries, most_keys, **options):
    """Compute `varlen_attn` with plain attention. The real one first validates the call, on meta tensors."""
    tensors = (tensor.detach().to("meta") for tensor in (query, key, value, query_bounds, key_bounds))
    varlen_attn(*tensors, most_queries, most_keys, **options)
    assert {query.dtype, key.dtype, value.dtype} == {torch.bfloat16}
    assert query_bounds.dtype == key_bounds.dtype == torch.int32
    assert (query_bounds[-1], key_bounds[-1]) == (len(query), len(key))
    assert (most_queries, most_keys) == (query_bounds.diff().max(), key_bounds.diff().max())
    (left, right), outputs = options["window_size"], []
    for queries, keys in zip(pairwise(query_bounds), pairwise(key_bounds), strict=True):
        own = query[slice(*queries)], key[slice(*keys)], value[slice(*keys)]
        # Flash attention lines up the last query with the last key.
        behind = torch.arange(-len(own[0]), 0)[:, None] - torch.arange(-len(own[1]), 0)
        visible = (behind >= -right) & ((behind <= left) | (left < 0))
        with torch.autocast("cpu", enabled=False):
            output = torch.nn.functional.scaled_dot_product_attention(
                *(part.float().transpose(0, 1) for part in own), visible, scale=options["scale"], enable_gqa=True
            )
        outputs.append(output.transpose(0, 1))
    return torch.cat(outputs).bfloat16()


@contextmanager
def pretend_gpu(free=2**30):
    """Simulate a GPU, and yield a list that holds its free bytes, for a test to change."""
    room = [free]
    with pytest.MonkeyPatch.context() as patch, torch.compiler.set_stance(force_backend="aot_eager"):
        patch.setattr(precision, "has_bfloat16", lambda device: True)
        patch.setattr(memory, "gpu_memory", lambda device: memory.GpuMemory(room[0], free))
        patch.setattr(varlen, "varlen_attn", plain_varlen_attn)
        patch.setattr(decoding, "SharedDecoder", decoding.CachedDecoder)  # As on a GPU.
        yield room


class Card(TorchDispatchMode):
    """Counts every tensor that an operation touches, and runs out of memory past its size, as a GPU does.

    It also multiplies bfloat16 matrices as a GPU does, in float32, which on most CPUs is many times faster.
    """

    PRODUCTS = torch.ops.aten.mm, torch.ops.aten.bmm, torch.ops.aten.addmm

    def __init__(self, size):
        super().__init__()
        self.size = size
        self.used = self.peak = 0
        self._counted = weakref.WeakSet()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function.overloadpacket in self.PRODUCTS and arguments[0].dtype == torch.bfloat16:
            result = function(*tree_map_only(torch.Tensor, torch.Tensor.float, arguments), **keywords or {}).bfloat16()
        else:
            result = function(*arguments, **keywords or {})
        for tensor in tree_leaves((arguments, result)):
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu:
                self._count(tensor.untyped_storage())
        return result

    def _count(self, storage):
        if storage in self._counted:
            return
        if self.used + storage.nbytes() > self.size:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self._counted.add(storage)
        self._add(storage.nbytes())
        weakref.finalize(storage, self._add, -storage.nbytes())

    def _add(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)


@contextmanager
def pretend_card(size):
    """Simulate a GPU whose memory is really counted, and yield its `Card`. Every operation is slower."""
    with pretend_gpu(), pytest.MonkeyPatch.context() as patch, Card(size) as card:
        patch.setattr(memory, "gpu_memory", lambda device: memory.GpuMemory(size - card.used, size))
        yield card
