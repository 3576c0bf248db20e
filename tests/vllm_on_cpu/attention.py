"""Causal attention over vLLM's paged cache, with each new token as a row of one batch."""

import torch
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder

TOKENS_AT_ONCE = 256


class PassThrough(AttentionMetadataBuilder):
    def __init__(self, *arguments, **keywords):  # Abstract in the base class.
        super().__init__(*arguments, **keywords)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        return common_attn_metadata


class TokenByToken(AttentionImpl):
    def __init__(self, heads, width, scale, key_heads, alibi, window, cache_dtype, logit_cap=None, *_, **__):
        if alibi or window or logit_cap:
            raise NotImplementedError("The CPU platform has only plain causal attention.")
        self.num_heads, self.head_size, self.scale, self.kv_cache_dtype = heads, width, scale, cache_dtype

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, **_):
        output.zero_()
        if attn_metadata is None:  # A profiling run.
            return output
        count, bounds = attn_metadata.num_actual_tokens, attn_metadata.query_start_loc
        slots, block_size = kv_cache.flatten(0, 1), kv_cache.shape[1]
        slots[attn_metadata.slot_mapping[:count]] = torch.stack([key[:count], value[:count]], dim=1)
        for tokens in torch.arange(count).split(TOKENS_AT_ONCE):
            request = torch.bucketize(tokens, bounds[1:], right=True)
            position = attn_metadata.seq_lens[request] - (bounds[request + 1] - tokens)
            past = torch.arange(int(position.max()) + 1)
            places = attn_metadata.block_table_tensor[request][:, past // block_size] * block_size + past % block_size
            keys, values = slots[places].float().unbind(2)
            queries = query[tokens].float().unflatten(1, (keys.shape[2], -1))
            scores = torch.einsum("thgd,tphd->thgp", queries, keys) * self.scale
            shares = scores.masked_fill((past > position[:, None])[:, None, None], -torch.inf).softmax(-1)
            output[tokens] = torch.einsum("thgp,tphd->thgd", shares, values).flatten(1, 2).to(output.dtype)
        return output


class Paged(AttentionBackend):
    forward_includes_kv_cache_update = True
    supported_dtypes = torch.float32, torch.bfloat16
    get_name = staticmethod(lambda: "CPU_ATTN")
    get_builder_cls, get_impl_cls = staticmethod(lambda: PassThrough), staticmethod(lambda: TokenByToken)

    @staticmethod
    def get_kv_cache_shape(num_blocks, block_size, num_kv_heads, head_size, cache_dtype_str="auto"):
        return num_blocks, block_size, 2, num_kv_heads, head_size
