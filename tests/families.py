"""Tiny random models of many families, built from transformers' own configs."""

import copy

import torch
import transformers

from samrpo.backends.tiny import make_tokenizer

BASE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
DENSE = BASE | {"intermediate_size": 16, "num_key_value_heads": 2}
HEADS = DENSE | {"head_dim": 8}
WINDOW = HEADS | {"sliding_window": 4}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
}
LATENT_ATTENTION = dict.fromkeys(
    ("kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 8
)
MAMBA2 = {"mamba_d_ssm": 16, "mamba_n_heads": 2, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 8}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
SIGLIP = BASE | {"intermediate_size": 16, "image_size": 8, "patch_size": 4}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16}
THREE_AXES = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}

FAMILIES = {
    "llama": ("Dense", DENSE),
    "qwen2": ("Dense", DENSE),
    "qwen3": ("Dense", HEADS),
    "gpt2": ("Dense", BASE),
    "bloom": ("Dense", BASE),
    "granite": ("Dense, with scaled logits", DENSE | {"logits_scaling": 2.0}),
    "granitemoehybrid": (
        "Hybrid, with attention in every layer",
        DENSE
        | {"layer_types": ["attention"] * 2, "num_local_experts": 0, "mamba_n_heads": 2}
        | {"position_embedding_type": "rope", "logits_scaling": 4},
    ),
    "phi3": (
        "Dense, with `longrope`",
        DENSE | {"original_max_position_embeddings": 32, "max_position_embeddings": 256, "rope_parameters": LONGROPE},
    ),
    "mixtral": ("MoE", DENSE | {"num_local_experts": 4, "sliding_window": None}),
    "qwen3_moe": ("MoE", DENSE | EXPERTS | {"num_experts": 4}),
    "deepseek_v3": (
        "MoE, with latent attention",
        DENSE
        | EXPERTS
        | LATENT_ATTENTION
        | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1},
    ),
    "gpt_oss": ("MoE, with sliding windows and sinks", WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "mistral": ("Sliding-window", WINDOW),
    "gemma3_text": ("Sliding-window", WINDOW),
    "gemma2": ("Capped", WINDOW | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 1}),
    "mamba": ("Recurrent", {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4, "initializer_range": 0.3}),
    "recurrent_gemma": ("Hybrid", DENSE | {"block_types": ["recurrent", "attention"], "attention_window_size": 4}),
    "lfm2": ("Hybrid", DENSE | {"layer_types": ["conv", "full_attention"]}),
    "falcon_h1": ("Hybrid", HEADS | MAMBA2),
    "qwen3_next": (
        "Hybrid MoE",
        HEADS | EXPERTS | LINEAR_ATTENTION | {"num_experts": 4, "shared_expert_intermediate_size": 16},
    ),
    "gemma3": ("Multimodal", {"text_config": WINDOW, "vision_config": SIGLIP, "mm_tokens_per_image": 4}),
    "qwen3_5": (
        "Multimodal hybrid",
        {"text_config": HEADS | LINEAR_ATTENTION | {"rope_parameters": THREE_AXES}, "vision_config": QWEN_VISION},
    ),
    "qwen2_5_vl": (
        "Multimodal",
        {"text_config": DENSE | {"rope_parameters": THREE_AXES}, "vision_config": QWEN_VISION},
    ),
    "bert": ("Encoder", BASE | {"intermediate_size": 16}),
    "t5": ("Encoder-decoder", {"d_model": 16, "d_ff": 16, "num_layers": 1, "num_heads": 2}),
}
"""By `model_type`: its kind, and its config."""


def save_family(family, folder, **changes):
    """Save a random model of the family as its makers would: a multimodal model with its vision tower."""
    tokenizer, settings = make_tokenizer(), copy.deepcopy(FAMILIES[family][1])
    tokens = {"vocab_size": len(tokenizer), "eos_token_id": 1, "pad_token_id": 0, "bos_token_id": None}
    settings.get("text_config", settings).update(tokens | changes)
    whole = {"bert": "AutoModelForMaskedLM", "t5": "AutoModelForSeq2SeqLM"}.get(family, "AutoModelForCausalLM")
    auto_class = getattr(transformers, "AutoModelForImageTextToText" if "vision_config" in settings else whole)
    torch.manual_seed(0)
    auto_class.from_config(transformers.AutoConfig.for_model(family, **settings)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
