"""`samrpo publish`: the folder, its card, and the upload."""

import re
import shlex
import shutil

import huggingface_hub
import peft
import pytest
import torch
from families import save_family
from hub_support import mock_model_hub
from judge_support import mock_judge
from support import ROOT, command, logged, snapshot
from transformers import AutoModelForCausalLM

from samrpo.analysis import load_evaluations
from samrpo.experiments.commands.run import composing
from samrpo.experiments.launch.plan import plan_run
from samrpo.pretrained import ModelSource

pytestmark = pytest.mark.slow

TOKEN = "hf_" + "Ab3" * 12
SECRET = "Zq81-a-secret"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
IDS = torch.tensor([[5, 6, 7, 8]])


def publish(workspace, source, *flags, out="published"):
    status, output = command("publish", source, "--out", out, *flags)
    assert status == 0, output
    return workspace.path / out


def test_the_folder_has_only_the_model_and_its_cards_command_repeats_it(workspace, small_model):
    run = workspace.train("train.steps=2", "task.instruction='Costs \\${5}.'", "goal.floors.letters=0.9")
    published = publish(workspace, run.path.name)
    names = {file.name for file in published.iterdir()}
    assert {file.name for file in run.checkpoints.final.iterdir()} - names == {"optimizer.pt", "estimator.json"}
    assert AutoModelForCausalLM.from_pretrained(published)(IDS).logits.isfinite().all()

    card = huggingface_hub.ModelCard.load(published / "README.md").text
    score = load_evaluations(run.path).query("step == 2")["reward/letters"].mean()
    assert re.search(rf"\| held \| letters \| 2 \| [^|]+ \| {score:.3f} \[", card)
    for fact in ("| sa_mrpo gamma=0.5 | 0 | 2 |", "| letters | my_rewards.letters |", "under goal.floors.letters=0.9"):
        assert fact in card

    # Another user, who has the files that the card names, makes the same run.
    elsewhere = shutil.copytree(published, workspace.path / "elsewhere")
    shutil.copytree(small_model, elsewhere / small_model.name)
    for name in ("train.jsonl", "held.jsonl", "my_rewards.py"):
        shutil.copy(name, elsewhere)
    _, verb, file = shlex.split(re.search(r"```bash\n(.*)\n```", card)[1])
    with composing([str(elsewhere / file)], False, None) as (config,):
        assert (verb, plan_run(config).id) == ("run", run.record()["id"])


def test_no_secret_server_or_path_is_published_and_text_stays_text(workspace, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", SECRET)
    with mock_judge() as judge:
        options = f"url:'{judge.url}',model:judge,criterion:'<img src=x> | {workspace.path}/a.txt'"
        options += ",request:{api_key:${oc.env:JUDGE_KEY}}"
        private = "wandb.entity=my_lab", "cluster.account=my_account"
        run = workspace.train("train.steps=1", f"task.objectives.kind={{reward:judge,options:{{{options}}}}}", *private)
    published = publish(workspace, run.path)

    hidden = [SECRET, "127.0.0.1", "my_lab", "my_account", str(workspace.path.parent), str(ROOT)]
    leaks = [(file.name, text) for file in published.iterdir() for text in hidden if text.encode() in file.read_bytes()]
    assert leaks == []
    assert r"\<img src=x\> \| a.txt" in (published / "README.md").read_text()


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3_moe", "deepseek_v3"])
def test_peft_loads_the_adapter_onto_the_base_model(workspace, family):
    base = save_family(family, workspace.path / "base")
    run = workspace.train(
        f"model.path={base}", "lora={rank:2,alpha:6}", "train.steps=2", "optim.lr=0.1", "data.eval=[]"
    )
    published = publish(workspace, run.path)
    merged = AutoModelForCausalLM.from_pretrained(published)(IDS).logits
    model = AutoModelForCausalLM.from_pretrained(base)
    assert not torch.allclose(model(IDS).logits, merged, atol=0.05)
    adapted = peft.PeftModel.from_pretrained(model, published, subfolder="adapter")
    torch.testing.assert_close(adapted(IDS).logits, merged, atol=1e-4, rtol=1e-4)
    assert str(workspace.path) not in (published / "adapter/adapter_config.json").read_text()


def test_a_hub_model_is_named_with_its_commit(workspace, hub):
    run = workspace.train("train.steps=1", "lora.rank=2")
    record, (_, commit) = run.record(), ModelSource(SMOLLM).pin()
    record["config"]["model"]["path"] = SMOLLM
    run.update(
        config=record["config"], provenance=record["provenance"] | {"model": {"path": SMOLLM, "revision": commit}}
    )
    published = publish(workspace, run.path)
    assert huggingface_hub.ModelCard.load(published / "README.md").data.base_model == SMOLLM
    adapter = peft.PeftConfig.from_pretrained(published / "adapter")
    assert (adapter.base_model_name_or_path, adapter.revision) == (SMOLLM, commit)
    assert f"revision: {commit}" in (published / "experiment.yaml").read_text()


def test_a_kept_checkpoint_has_its_own_scores(workspace):
    run = workspace.train("train.steps=3", "eval.every=2", "train.keep_best=letters", "train.keep_steps=[1]")
    best = (publish(workspace, run.checkpoints.best) / "README.md").read_text()
    assert (f"| {run.record()['best']['score']:.3f} [" in best, "held chose this checkpoint" in best) == (True, True)
    kept = publish(workspace, run.checkpoints.kept_at(1), out="kept")
    assert "has no held-out scores" in (kept / "README.md").read_text()
    assert (kept / "model.safetensors").read_bytes() != logged(run)[2]


@pytest.mark.parametrize("stored", ["1/released", "66b46f4/outputs", "66b46f4/judged"])
def test_a_released_versions_run_is_published(workspace, stored):
    (run,) = (ROOT / "tests/formats" / stored).glob("runs/*seed0*")
    published = publish(workspace, shutil.copytree(run, workspace.path / "outputs/runs" / run.name))
    assert "predates a correction" in (published / "README.md").read_text()
    assert [file.name for file in published.iterdir() if b"/project" in file.read_bytes()] == []


def test_nothing_is_sent_without_a_repo_and_a_repo_is_private_unless_asked(workspace, monkeypatch):
    run = workspace.train("train.steps=1")
    with mock_model_hub(TOKEN) as hub:
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        published = publish(workspace, run.path)
        assert hub.requests == []

        files = {file.name: file.read_bytes() for file in published.iterdir()}
        publish(workspace, run.path, "--repo", "mine")
        assert vars(hub.repos["me/mine"]) == {"private": True, "files": files}

        publish(workspace, run.path, "--repo", "lab/open", "--public")
        earlier = {"model-00001.safetensors": b"", "LICENSE": b""}
        hub.repos["lab/open"].files = dict(earlier)
        status, output = command("publish", run.path, "--out", published, "--repo", "lab/open")
        assert (status, "is public" in output, hub.repos["lab/open"].files) == (2, True, earlier), output
        publish(workspace, run.path, "--repo", "lab/open", "--public")
        assert vars(hub.repos["lab/open"]) == {"private": False, "files": files | {"LICENSE": b""}}

        monkeypatch.setenv("HF_TOKEN", TOKEN[::-1])
        status, output = command("publish", run.path, "--out", published, "--repo", "mine")
        assert (status, "The upload failed" in output, TOKEN[::-1] in output) == (1, True, False), output


def test_bad_input_is_named_and_no_folder_is_changed(workspace, small_model):
    run = workspace.train("train.steps=1")
    edited = publish(workspace, run.path)
    (edited / "README.md").write_text("My own card.")
    (damaged := workspace.path / "damaged").mkdir()
    (damaged / "pick.json").write_text("{")
    before = snapshot(workspace.path)
    for words, message in [
        ([run.path, "--out", edited], "holds other files than these"),
        ([run.path, "--out", "outputs"], "outputs is not an empty folder"),
        ([run.path, "--out", "train.jsonl"], "train.jsonl is not an empty folder"),
        ([run.path, "--repo", "a/b/c"], "--repo a/b/c"),
        ([run.path, "--public"], "Add --repo"),
        ([small_model], "without a record of its training"),
        ([damaged], "pick.json is damaged"),
        (["nothing"], "nothing is not a run"),
    ]:
        status, output = command("publish", "--out", "new", *words)
        assert (status, message in output) == (2, True), output
    assert snapshot(workspace.path) == before
