"""verl's FSDP2 engines, registered for the CPU. They note down what reaches the loss."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

import ray
from torch.distributed.tensor import DTensor
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithValueHead


def note(name, rows):
    with Path(os.environ["VERL_ON_CPU_FOLDER"], f"{name}.jsonl").open("a") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)


def noting(loss_function, name, *fields):
    def loss(*, data, **arguments):
        note(name, zip(data["uid"], *([row.tolist() for row in data[key].unbind()] for key in fields), strict=True))
        return loss_function(data=data, **arguments)

    return loss


def queue_addresses():
    config = ray.get(ray.get_actor("TransferQueueController", namespace="transfer_queue").get_config.remote())
    servers = config.controller.zmq_info, *config.backend.SimpleStorage.zmq_info.values()
    return [server.to_addr(name) for server in servers for name in server.ports]


def digest(tensors):
    shards = (tensor.to_local() if isinstance(tensor, DTensor) else tensor for tensor in tensors)
    return hashlib.sha256(b"".join(shard.detach().numpy().tobytes() for shard in shards)).hexdigest()


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
class OnCpu(FSDPEngineWithLMHead):
    def _build_fsdp_module(self, module):
        # A forward-only model, as the reference is, would pin its memory, which takes a GPU.
        declared, self.engine_config = self.engine_config, replace(self.engine_config, forward_only=False)
        sharded = super()._build_fsdp_module(module)
        self.engine_config = declared
        return sharded

    def save_checkpoint(self, local_path, *arguments):
        super().save_checkpoint(local_path, *arguments)
        note(f"saved-{self.rank}", [sorted(path.name for path in Path(local_path).iterdir())])
        note(f"queue-{self.rank}", [queue_addresses()])

    def forward_step(self, micro_batch, loss_function, forward_only):
        noted = noting(loss_function, f"loss-{self.rank}", "responses", "advantages")
        return super().forward_step(micro_batch, loss_function if forward_only else noted, forward_only)


@EngineRegistry.register(model_type="value_model", backend="fsdp2", device="cpu")
class CriticOnCpu(FSDPEngineWithValueHead):
    def forward_step(self, micro_batch, loss_function, forward_only):
        noted = noting(loss_function, f"critic-{self.rank}", "input_ids", "values", "returns")
        return super().forward_step(micro_batch, loss_function if forward_only else noted, forward_only)

    def optimizer_step(self):
        moments = [state[key] for state in self.optimizer.state.values() for key in sorted(state)]
        note(f"before-update-{self.rank}", [[digest(self.module.parameters()), digest(moments)]])
        return super().optimizer_step()
