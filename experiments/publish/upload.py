"""Upload a published folder to the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from samrpo.errors import UserError
from samrpo.experiments.publish.card import ADAPTER_FOLDER

EARLIER_WEIGHTS = ["model*.safetensors", "model.safetensors.index.json", f"{ADAPTER_FOLDER}/*"]
"""Left in a repository, an earlier model's files could be loaded in place of the new ones. Its history keeps them."""


def check_upload(repo: str) -> None:
    """Raise for what would stop an upload, as far as that is known without asking the hub."""
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        raise UserError(f"--repo {repo}: {error}") from error
    if not get_token():
        raise UserError("--repo needs a token that may write. Run `hf auth login`, or set HF_TOKEN.")


def upload(folder: Path, repo: str, public: bool) -> str:
    """Upload the folder, and return the repository's address and visibility. An existing one keeps its visibility."""
    try:
        return _upload(HfApi(), folder, repo, public)
    except UserError:
        raise
    except Exception as error:  # The hub's client, httpx and its storage each have errors of their own.
        cause = " ".join(str(error).split()).rstrip(".")
        raise ConnectionError(f"The upload failed: {cause}. {folder} is whole, so repeat the command.") from error


def _upload(api: HfApi, folder: Path, repo: str, public: bool) -> str:
    address = api.create_repo(repo, private=not public, exist_ok=True)
    is_private = api.model_info(address.repo_id).private
    if not (is_private or public):
        raise UserError(f"{address.repo_id} exists and is public, so nothing was uploaded. Add --public to go on.")
    api.upload_folder(repo_id=address.repo_id, folder_path=folder, delete_patterns=EARLIER_WEIGHTS)
    return f"{address} ({'private' if is_private else 'public'})"
