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
    yield _check_own_requirements()
    yield _check_verl(needed=any(config.backend.name == "verl" for config in configs))


def check_sandbox(configs: Sequence[Config]) -> Iterator[Finding]:
    try:
        find_sandbox()
    except UserError as error:
        fact, _, remedy = str(error).partition("\n")
        yield Finding(fact, remedy, needed=any(map(_needs_sandbox, configs)))
    else:
        yield Finding("bubblewrap ran a program on this machine.")


def check_wandb(configs: Sequence[Config]) -> Iterator[Finding]:
    """Check that wandb is installed and has credentials. The service is never contacted."""
    modes = {config.wandb.mode for config in configs}
    version = _version("wandb")
    if not version:
        remedy = "To use W&B, in a clone: pip install '.[wandb]'"
        yield Finding("wandb is not installed.", remedy, needed=modes != {"off"})
        return
    has_key = _has_wandb_key()
    fact = f"wandb {version}, wandb.mode={','.join(sorted(modes))}, {'with' if has_key else 'no'} credentials."
    if has_key or modes == {"offline"}:
        yield Finding(fact)
    else:
        yield Finding(fact, "Runs do not need them. To upload, run `wandb login` or set WANDB_API_KEY.")


def _check_own_requirements() -> Finding:
    faults = _unmet(_requirements("samrpo"))
    if faults:
        remedy = "Install again: make install, or pip install ."
        return Finding(f"samrpo needs {'; '.join(faults)}.", remedy, needed=True)
    return Finding(f"Python {platform.python_version()}, {_versions(SHOWN)}")


def _check_verl(needed: bool) -> Finding:
    faults = _unmet([Requirement(f"verl=={VERL_VERSION}")])
    if not faults:  # verl's own metadata says which vLLM and torch go with it.
        faults = _unmet(_requirements("verl", "vllm"))
    if faults:
        return Finding(f"backend=verl needs {'; '.join(faults)}.", BUILD_GPU_ENVIRONMENT, needed)
    return Finding(_versions(["verl", "vllm", "ray"]))


def _versions(packages: Sequence[str]) -> str:
    return ", ".join(f"{package} {_version(package)}" for package in packages)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _requirements(package: str, extra: str = "") -> list[Requirement]:
    """Return a package's own requirements, or those that `extra` adds."""
    if not _version(package):
        return []
    requirements = []
    for requirement in map(Requirement, metadata.requires(package) or []):
        if requirement.marker:
            if requirement.marker.evaluate({"extra": extra}):
                requirements.append(requirement)
        elif not extra:  # Without a marker, it is the package's own.
            requirements.append(requirement)
    return requirements


def _unmet(requirements: Sequence[Requirement]) -> list[str]:
    """Describe each requirement that is not met, as in `verl==0.9.1 (has 0.8.0)`."""
    faults = []
    for requirement in dict.fromkeys(requirements):
        version = _version(requirement.name)
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            faults.append(f"{requirement.name}{requirement.specifier} (has {version or 'none'})")
    return faults


def _needs_sandbox(config: Config) -> bool:
    if "python" in config.task.tools and config.sandbox.enabled:
        return True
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
