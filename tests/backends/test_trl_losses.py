"""Each row of the manual's table of losses for TRL users, against TRL's own loss in value and gradient."""

import copy
import random
import re
from dataclasses import replace
from importlib import import_module, util
from itertools import compress

import pytest
import torch
from needs import require
from support import ROOT, configure
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from samrpo.backends.local.policy import Policy
from samrpo.backends.local.update import Learner
from samrpo.records import Rollout

pytestmark = pytest.mark.slow

TABLE = (ROOT / "docs/your-experiment.md").read_text().split("| TRL's loss | samrpo's |")[1].split("\n\n")[0]
ROWS = re.findall(r"^\| `(.+)` \| `(.+)` \|$", TABLE, re.MULTILINE)
ADVANTAGES = [1.2, -1.2, 0.0, 0.5, -0.4, 0.9, 0.3, -2.0]
CAP = 7


def as_batch(rows):
    return pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)


def logprobs(model, rollout):
    ids, start = torch.tensor([*rollout.prompt_ids, *rollout.response_ids]), len(rollout.prompt_ids)
    return model(ids[None]).logits[0, start - 1 : -1].log_softmax(-1).gather(1, ids[start:, None])[:, 0].detach()


def moved(folder, scale):
    """Load the model, and add noise to its weights."""
    other = AutoModelForCausalLM.from_pretrained(folder)
    generator = torch.Generator().manual_seed(round(100 * scale))
    for weight in other.parameters():
        weight.data += scale * torch.randn(weight.shape, generator=generator)
    return other


def trls_loss(model, folder, arguments):
    """Return TRL's trainer for these arguments, the rollouts, their old and reference models, and TRL's loss."""
    require(util.find_spec("trl"), "TRL is not installed: make install EXTRAS=dev,trl")
    script = import_module("integrations.trl_script")
    settings = {"per_device_train_batch_size": 8, "max_completion_length": CAP} | eval(f"dict({arguments})")
    trainer = script.make_trainer(model, folder, settings=settings, kind=script.trl.GRPOTrainer)
    trainer.current_gradient_accumulation_steps = 1  # As its training loop would set.
    trainer.use_vllm = "vllm" in arguments  # Its loss then reads the sampler's log-probabilities, and starts no vLLM.
    old, reference = moved(model, 0.12), moved(model, 0.4)

    rng, rollouts, by_token = random.Random(0), [], []
    for row in range(len(ADVANTAGES)):
        bare = Rollout([3 + row // 4] * 3, rng.choices(range(2, 12), k=rng.randint(1, CAP)))
        between = range(1, len(bare.response_ids) // 2 + 1) if len(bare.response_ids) > 3 else range(0)
        bare = replace(bare, unsampled=(between,))  # The longer ones have a tool's result in them.
        by_token.append([value + rng.uniform(-2, 1) for value in logprobs(old, bare).tolist()])
        sampled = list(compress(by_token[-1], bare.sampled))
        masked = trainer.mask_truncated_completions and row % 3 == 1
        rollouts.append(replace(bare, sampler_logprobs=sampled, masked=masked))
    mask = as_batch([int(not one.masked)] * len(one.response_ids) for one in rollouts)
    tool_mask = as_batch(one.sampled for one in rollouts).long()
    prompts = as_batch(one.prompt_ids for one in rollouts)
    inputs = {
        "prompt_ids": prompts,
        "prompt_mask": torch.ones_like(prompts),
        "completion_ids": as_batch(one.response_ids for one in rollouts),
        "completion_mask": mask,
        "tool_mask": tool_mask,
        "num_items_in_batch": (mask * tool_mask).sum(),
        "advantages": torch.tensor(ADVANTAGES),
        "old_per_token_logps": as_batch(logprobs(old, one) for one in rollouts),
        "ref_per_token_logps": as_batch(logprobs(reference, one) for one in rollouts),
        "sampling_per_token_logps": as_batch(by_token),
    }
    return trainer, rollouts, old, reference, trainer._compute_loss(trainer.model.train(), inputs)


def our_loss(model, rollouts, old, reference, overrides):
    """Return the loss and gradient of a second mini-batch, once the policy has gone from `old` to `model`."""
    sizes = f"train={{group_size:4,prompts_per_step:4,mini_batch:2,max_response_tokens:{CAP}}}"
    config = configure(sizes, "optim={lr:0,max_grad_norm:null}", "loss.aggregation=token_mean", *overrides.split())
    policy, reference = Policy(copy.deepcopy(old).eval(), tokenizer=None), Policy(reference.eval(), tokenizer=None)
    learner = Learner(policy, reference if config.loss.kl else None, config)
    gradients = []

    def note_and_move(*_):
        gradients.append([weight.grad.clone() for weight in learner.model.parameters()])
        learner.model.load_state_dict(model.state_dict())

    learner.optimizer.register_step_post_hook(note_and_move)
    left_out = [Rollout([3], [4], masked=True)] * len(rollouts)
    metrics = learner.update(left_out + rollouts, ADVANTAGES * 2)
    return 2 * metrics["loss"], gradients[1]


def test_every_row_of_the_table_is_read():
    assert len(ROWS) == TABLE.count("\n") - 1


@pytest.mark.parametrize(("arguments", "overrides"), [("", ""), *ROWS])
def test_a_row_gives_trls_loss_and_gradient(small_model, tmp_path, arguments, overrides):
    trainer, *batch, expected = trls_loss(small_model, tmp_path, arguments)
    loss, gradient = our_loss(trainer.model, *batch, overrides)
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    expected_gradient = torch.autograd.grad(expected, list(trainer.model.parameters()))
    torch.testing.assert_close(gradient, list(expected_gradient), atol=1e-5, rtol=1e-4)
    if overrides and "mask" not in overrides:  # The batch has to tell this row from the default.
        assert loss != pytest.approx(our_loss(trainer.model, *batch, "")[0], abs=1e-4)
