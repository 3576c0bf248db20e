"""Check the installed packages, the code sandbox and W&B."""

import netrc
import os
import platform
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from samrpo.backends.verl.checks import VERL_VERSION
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.doctor.finding import Finding
from samrpo.rewards.builtin import BUILTIN
from samrpo.rewards.code.detection import find_sandbox

BUILD_GPU_ENVIRONMENT = "Build the GPU environment: micromamba create -f environment.yml"
SHOWN = ("samrpo", "torch", "transformers", "hydra-core", "submitit")


def check_versions(configs: Sequence[Config]) -> Iterator[Finding]:
    if faults := _unmet(_requirements("samrpo")):
        yield Finding(f"samrpo needs {'; '.join(faults)}.", "Install again: make install, or pip install .", True)
    else:
        yield Finding(", ".join([f"Python {platform.python_version()}", *(f"{n} {_version(n)}" for n in SHOWN)]))
    # Once verl is there, its own metadata says which vLLM and torch go with it.
    if faults := _unmet([Requirement(f"verl=={VERL_VERSION}")]) or _unmet(_requirements("verl", "vllm")):
        needed = any(config.backend.name == "verl" for config in configs)
        yield Finding(f"backend=verl needs {'; '.join(faults)}.", BUILD_GPU_ENVIRONMENT, needed)
    else:
        yield Finding(", ".join(f"{name} {_version(name)}" for name in ("verl", "vllm", "ray")))


def check_sandbox(configs: Sequence[Config]) -> Iterator[Finding]:
    try:
        find_sandbox()
    except UserError as error:
        fact, _, remedy = str(error).partition("\n")
        yield Finding(fact, remedy, any(map(_needs_sandbox, configs)))
    else:
        yield Finding("bubblewrap ran a program on this machine.")


def check_wandb(configs: Sequence[Config]) -> Iterator[Finding]:
    """Check that wandb is installed and has credentials. The service is never contacted."""
    modes = {config.wandb.mode for config in configs}
    if not (version := _version("wandb")):
        yield Finding("wandb is not installed.", "To use W&B, in a clone: pip install '.[wandb]'", modes != {"off"})
        return
    has_key = _has_wandb_key()
    fact = f"wandb {version}, wandb.mode={','.join(sorted(modes))}, {'with' if has_key else 'no'} credentials."
    ready = has_key or modes == {"offline"}
    yield Finding(fact, None if ready else "Runs do not need them. To upload, run `wandb login` or set WANDB_API_KEY.")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _requirements(package: str, extra: str = "") -> list[Requirement]:
    """Return a package's own requirements, or those that `extra` adds."""
    listed = map(Requirement, metadata.requires(package) or ()) if _version(package) else ()
    return [r for r in listed if (r.marker.evaluate({"extra": extra}) if r.marker else not extra)]


def _unmet(requirements: Sequence[Requirement]) -> list[str]:
    found = {requirement: _version(requirement.name) for requirement in requirements}
    return [
        f"{requirement.name}{requirement.specifier} (has {version or 'none'})"
        for requirement, version in found.items()
        if version is None or not requirement.specifier.contains(version, prereleases=True)
    ]


def _needs_sandbox(config: Config) -> bool:
    rewards = config.task.rewards.values()
    for_code = [entry for entry in rewards if entry.reward in BUILTIN and BUILTIN[entry.reward].runs_code]
    return any(entry.options.get("sandbox", config.sandbox.enabled) for entry in for_code)


def _has_wandb_key() -> bool:
    if os.environ.get("WANDB_API_KEY"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai").netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
    except (OSError, ValueError, netrc.NetrcParseError):
        return False
