"""Every model family trains, with full weights and with LoRA, or is refused. As a script, prints the manual's table."""

import logging
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from families import FAMILIES, save_family
from support import ROOT, workspace_in

from samrpo.backends.local import saving
from samrpo.backends.local.logprobs import shares_prompts
from samrpo.backends.local.lora import Adapters
from samrpo.backends.local.policy import Policy
from samrpo.errors import UserError
from samrpo.experiments.launch.pinning import fetch_models
from samrpo.pretrained import ModelSource

pytestmark = pytest.mark.slow

MANUAL = ROOT / "docs/models.md"
SHORT = "train.steps=2", "data.eval=[]"
CPU = torch.device("cpu")


def changed_by(workspace, original, *settings):
    """The names of the weights that differ in a run's saved model, and the run's warnings."""
    run = workspace.train(*SHORT, *settings)
    assert run.status() == "complete", run.explain()
    saved = ModelSource(str(run.checkpoints.final)).load_language_model().state_dict()
    changed = {name for name, weight in original.state_dict().items() if not weight.equal(saved[name])}
    return changed, " ".join(run.record().get("warnings", []))


def table_row(family, folder):
    source = ModelSource(str(save_family(family, folder / "model")))
    with workspace_in(folder, source.path) as workspace:
        try:
            fetch_models([workspace.plan(*SHORT)])
        except UserError as error:
            assert "Only causal (decoder-only)" in str(error)
            return f"| `{family}` | {FAMILIES[family][0]} | Refused | | |"
        policy = Policy.load(source, CPU)
        model = policy.model
        fully, warnings = changed_by(workspace, model)
        by_lora, _ = changed_by(workspace, model, "lora.rank=2")
    assert fully >= by_lora != set()
    assert any(".experts." in name for name in by_lora) == ("MoE" in FAMILIES[family][0])

    path = "Fast" if shares_prompts(model) else "Plain"
    notes = {
        "eager attention": model.config._attn_implementation == "eager",
        "whole logits": not policy.paths.linear_head,
        "no cache": not policy.paths.cache,
        "saved text-only": "reads no images" in warnings,
    }
    lora = "Yes, experts too" if "MoE" in FAMILIES[family][0] else "Yes"
    return f"| `{family}` | {FAMILIES[family][0]} | {path} | {lora} | {', '.join(filter(notes.get, notes))} |"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_does_what_the_manual_says(family, tmp_path):
    assert table_row(family, tmp_path) in MANUAL.read_text().splitlines()


def test_the_manual_lists_no_other_family():
    table = MANUAL.read_text().partition("| Family |")[2].partition("\n\n")[0]
    assert [line.split("`")[1] for line in table.splitlines()[2:]] == list(FAMILIES)


@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3", "gpt_oss", "gpt2"])
def test_the_weights_that_vllm_gets_under_lora_are_those_of_the_saved_model(workspace, family, caplog):
    source = ModelSource(str(save_family(family, workspace.path / "model")))
    model = source.load_language_model()
    with caplog.at_level(logging.INFO, "samrpo"):
        adapters = Adapters(model, source, workspace.plan("lora.rank=2").config)
    adapted, frozen = caplog.text.partition("LoRA adapts ")[2].split("frozen:")
    assert ("experts.down_proj" in adapted) == (family != "gpt2")
    assert "experts.gate_up_proj," not in frozen
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight)
    (folder := workspace.path / "saved").mkdir()
    adapters.save(folder)
    torch.testing.assert_close(dict(adapters.merged()), ModelSource(str(folder)).load_language_model().state_dict())


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt2"])
def test_a_large_models_adapters_are_saved_in_shards_and_can_be_zeroed_and_loaded(workspace, family, monkeypatch):
    monkeypatch.setattr(saving, "SHARD_BYTES", 5000)
    source = ModelSource(str(save_family(family, workspace.path / "model")))
    adapters = Adapters(model := source.load_language_model(), source, workspace.plan("lora.rank=2").config)
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight)
    (folder := workspace.path / "saved").mkdir()
    adapters.save(folder)
    assert len(list(folder.glob("*.safetensors"))) > 1
    for checkpoint, expected in ((None, source), (folder, ModelSource(str(folder)))):
        adapters.load(checkpoint)
        torch.testing.assert_close(dict(adapters.merged()), expected.load_language_model().state_dict())


def test_a_checkpoint_whose_experts_were_frozen_resumes_with_them_frozen(workspace):
    source = ModelSource(str(save_family("gpt_oss", workspace.path / "model")))
    attention_only = workspace.plan("lora={rank:2,modules:[q_proj,k_proj,v_proj,o_proj]}").config
    Adapters(source.load_language_model(), source, attention_only).save(workspace.path)
    Adapters(model := source.load_language_model(), source, workspace.plan("lora.rank=2").config, workspace.path)
    trained = {name for name, weight in model.named_parameters() if weight.requires_grad}
    assert trained == set(torch.load(workspace.path / "adapter.pt"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.stdout.writelines(f"{table_row(family, Path(scratch, family))}\n" for family in FAMILIES)
