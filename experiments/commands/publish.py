"""`samrpo publish`: write a model's folder with its card, and upload it if asked."""

import shutil
from argparse import Namespace
from importlib import util
from pathlib import Path

from samrpo.backends.model_files import ADAPTER_FILE, check_weights, copy_model
from samrpo.config import LoraConfig
from samrpo.errors import UserError
from samrpo.experiments.commands.common import check_out, writing_once
from samrpo.experiments.publish.card import ADAPTER_FOLDER, FIGURE, card_of, hub_base, settings_of
from samrpo.experiments.publish.origin import SETTINGS_FILE, Origin, origin_of
from samrpo.experiments.publish.upload import check_upload, upload
from samrpo.pretrained import ModelSource


def main(arguments: Namespace) -> int:
    out: Path = arguments.out
    if arguments.repo is not None:
        check_upload(arguments.repo)
    elif arguments.public:
        raise UserError("--public would have no effect. Add --repo.")
    check_out(out, SETTINGS_FILE)
    origin = origin_of(arguments.model, arguments.results)
    check_weights(origin.folder)
    has_adapter = (origin.folder / ADAPTER_FILE).exists()
    has_figure = (origin.folder / FIGURE).exists()

    with writing_once(out) as draft:
        if has_adapter:
            _write_adapter(origin, draft / ADAPTER_FOLDER)
        if has_figure:
            shutil.copyfile(origin.folder / FIGURE, draft / FIGURE)
        copy_model(origin.folder, draft)
        (draft / SETTINGS_FILE).write_text(settings_of(origin.records), encoding="utf-8")
        card_of(origin, has_adapter, has_figure).save(draft / "README.md")
    print(f"Model: {out}\nCard: {out / 'README.md'}", flush=True)

    if arguments.repo:
        print(f"Uploaded to {upload(out, arguments.repo, arguments.public)}")
    return 0


def _write_adapter(origin: Origin, target: Path) -> None:
    if not util.find_spec("peft"):
        raise UserError("A LoRA adapter needs peft, which is not installed. In a clone: pip install '.[lora]'.")
    from samrpo.backends.local.lora import save_for_peft

    record = origin.ingredients[0].record
    config = record["config"]
    model = ModelSource(str(origin.folder), trust_remote_code=config["model"].get("trust_remote_code", False))
    base_id, commit = hub_base(record) or (None, None)
    save_for_peft(model, LoraConfig(**config["lora"]), target, base_id, commit)
