"""The papers' tables: their columns, and the stated settings that a run must have to count in each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

QWEN_3B = "Qwen/Qwen2.5-3B-Instruct"
QWEN_7B = "Qwen/Qwen2.5-7B-Instruct"
R1_7B = "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B"
MATH = ("aime24", "minerva", "amc23", "math500", "olympiadbench")
CODE = ("apps", "codecontests", "codeforces", "taco")
API_BANK = ("api_bank_1", "api_bank_2", "api_bank_3")
SAFETY = ("alpaca_test", "hh_rlhf", "pku_saferlhf")
GAMMAS = (0.0, 0.25, 0.5, 0.75, 1.0)
ASSUMED_GAMMA = 0.25
ASSUMED_SEEDS = (0, 1, 2)
ASSUMED_WEIGHT = 1

BUDGET = {"reward": "length_budget", "options": {"max_tokens": 4000}}
GRADED = {"reward": "graded_length", "options": {"full_until": 1024, "zero_from": 2048}}
OBJECTIVES: Mapping[str, Sequence[Mapping[str, Any]]] = {
    "math_2obj": [{"reward": "math_correctness"}, BUDGET],
    "math_3obj": [{"reward": "math_correctness"}, BUDGET, {"reward": "math_format"}],
    "adaptive": [{"reward": "math_correctness"}, GRADED],
    "code": [{"reward": "pass_rate"}, {"reward": "executability"}],
    "tools_2obj": [{"reward": "tool_correctness"}, {"reward": "tool_length"}],
    "tools_3obj": [{"reward": "tool_correctness"}, {"reward": "tool_length"}, {"reward": "tool_format"}],
    "safety": [{"reward": "reward_model"}, {"reward": "reward_model"}],
}
"""Each setting's objectives, under the setting's name in the published figures."""


@dataclass(frozen=True)
class Column:
    method: str
    gamma: float | None = None
    """None where the paper gives none."""

    @property
    def heading(self) -> str:
        names = {"base": "Base", "sa_mrpo": "SA-MRPO", "gd2po_hard": "GD²PO hard", "gd2po_snr": "GD²PO SNR"}
        name = names.get(self.method, self.method.upper())
        return name if self.gamma is None else f"{name} gamma={self.gamma:g}"


@dataclass(frozen=True)
class Group:
    """Columns that share a model and its objectives."""

    model: str
    setting: str
    columns: Sequence[Column]

    @property
    def is_base(self) -> bool:
        return self.columns == [BASE]


@dataclass(frozen=True)
class PaperTable:
    name: str
    title: str
    groups: Sequence[Group]
    benchmarks: Sequence[str]
    measures: Sequence[str]
    evaluation: Mapping[str, Any]
    training: Mapping[str, Any]
    """The stated settings, by config key. A run may give a length in epochs as the equivalent steps."""
    assumed: Mapping[str, Any]
    """Our choices where the paper states none. A run that departs from them counts, with a note."""
    reward_models: Mapping[str, str] = field(default_factory=dict)
    """Each objective's model. Users download these to folders, so only the last part of a path is compared."""

    @property
    def is_published(self) -> bool:
        """Whether we have its authors' figures. We have those of the SA-MRPO paper's numbered tables."""
        return self.name.startswith("table")


BASE = Column("base")
GDPO = Column("gdpo")
SA_MRPO = Column("sa_mrpo")
GD2PO_COLUMNS = [Column("grpo"), GDPO, Column("gd2po_hard"), Column("gd2po_snr")]

SAMPLED = {"eval.samples": 16, "eval.temperature": 0.6, "eval.top_p": 0.95, "eval.max_response_tokens": 4096}
GREEDY = {"eval.temperature": 0}
SA_MRPO_TRAINING = {
    "method.convention": "paper",
    "loss.aggregation": "sequence_mean",
    "lora.rank": None,
    "data.train": "deepscaler",
    "train.epochs": 3,
    "train.prompts_per_step": 256,
    "train.group_size": 8,
    "train.max_response_tokens": 4096,
}
SA_MRPO_ASSUMED = {
    "data.max_prompt_tokens": 1024,
    "train.mini_batch": 64,
    "train.temperature": 1,
    "loss.clip_low": 0.2,
    "loss.clip_high": 0.2,
    "loss.dual_clip": None,
    "loss.kl": 0,
    "optim.lr": 1e-6,
    "optim.weight_decay": 0,
    "optim.max_grad_norm": 1,
}
GD2PO_TRAINING = {
    "method.convention": "verl",
    "train.prompts_per_step": 512,
    "train.mini_batch": 128,
    "train.group_size": 4,
    "train.max_response_tokens": 1024,
    "loss.aggregation": "token_mean",
    "loss.clip_low": 0.2,
    "loss.clip_high": 0.2,
    "loss.dual_clip": 3,
    "loss.kl": 0,
    "optim.lr": 1e-6,
    "optim.weight_decay": 0.01,
    "lora.rank": None,
}
TOOLS_TRAINING = {"data.train": "rlla_4k", "data.max_prompt_tokens": 2048, "train.epochs": 30, "train.temperature": 1}
SAFETY_TRAINING = {"data.train": "alpaca", "data.max_prompt_tokens": 512, "train.steps": 100, "train.temperature": 0.7}
GD2PO_ASSUMED = {"optim.max_grad_norm": 1}

PAPER_TABLES = [
    PaperTable(
        "table1",
        "SA-MRPO's Table 1: math, in percent",
        [
            Group(QWEN_7B, "math_2obj", [BASE]),
            Group(QWEN_7B, "math_3obj", [GDPO, SA_MRPO]),
            Group(QWEN_3B, "math_2obj", [BASE]),
            Group(QWEN_3B, "math_2obj", [GDPO, Column("sa_mrpo", 0.25)]),
            Group(QWEN_3B, "math_3obj", [GDPO, SA_MRPO]),
        ],
        MATH,
        ("accuracy", "EXCEED"),
        SAMPLED,
        SA_MRPO_TRAINING,
        SA_MRPO_ASSUMED,
    ),
    PaperTable(
        "table2",
        "SA-MRPO's Table 2: adaptive reasoning, in percent and tokens",
        [Group(R1_7B, "adaptive", [GDPO, SA_MRPO])],
        MATH,
        ("accuracy", "LEN"),
        SAMPLED,
        SA_MRPO_TRAINING,
        SA_MRPO_ASSUMED,
    ),
    PaperTable(
        "table3",
        "SA-MRPO's Table 3: code, in percent",
        [Group(QWEN_7B, "code", [BASE]), Group(QWEN_7B, "code", [GDPO, SA_MRPO])],
        CODE,
        ("PASS", "BUG"),
        SAMPLED | {"eval.max_response_tokens": 2048},
        SA_MRPO_TRAINING | {"data.train": "eurus_code"},
        SA_MRPO_ASSUMED | {"data.max_prompt_tokens": 2048, "sandbox.prelude": True},
    ),
    PaperTable(
        "table4",
        "SA-MRPO's Table 4: the gamma ablation, in percent",
        [Group(QWEN_3B, "math_2obj", [BASE]), Group(QWEN_3B, "math_2obj", [Column("sa_mrpo", g) for g in GAMMAS])],
        MATH,
        ("accuracy", "EXCEED"),
        SAMPLED,
        SA_MRPO_TRAINING | {"train.epochs": 1},
        SA_MRPO_ASSUMED,
    ),
    PaperTable(
        "gd2po_tools",
        "GD²PO: tool calling on API-Bank, in percent",
        [
            Group(QWEN_3B, "tools_2obj", [BASE]),
            Group(QWEN_3B, "tools_2obj", GD2PO_COLUMNS),
            Group(QWEN_3B, "tools_3obj", GD2PO_COLUMNS),
        ],
        API_BANK,
        ("accuracy",),
        GREEDY,
        GD2PO_TRAINING | TOOLS_TRAINING,
        GD2PO_ASSUMED | {"eval.max_response_tokens": 4096},
    ),
    PaperTable(
        "gd2po_safety",
        "GD²PO: helpfulness and safety, as reward models' scores and win rates in percent",
        [Group(QWEN_7B, "safety", [BASE]), Group(QWEN_7B, "safety", GD2PO_COLUMNS)],
        SAFETY,
        ("helpfulness", "safety", "helpfulness win rate", "safety win rate"),
        GREEDY | {"eval.max_response_tokens": 1024},
        GD2PO_TRAINING | SAFETY_TRAINING,
        GD2PO_ASSUMED | {"task.truncate_prompt_tokens": 512},
        {"helpfulness": "Qwen2.5-7B-SafeRLHF-RM", "safety": "Qwen2.5-7B-SafeRLHF-CM"},
    ),
]
