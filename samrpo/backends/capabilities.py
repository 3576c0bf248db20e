"""Which methods each backend can run. Imports neither verl nor torch."""

from samrpo.backends.verl.checks import NO_GRADIENTS
from samrpo.config import Config


def why_backend_refuses(config: Config) -> str | None:
    if not config.trains:
        return None
    method, on_verl = config.method.chosen, config.backend.name == "verl"
    if on_verl and method.needs_gradients:
        changed = [
            f" with method.{stage}" for stage in ("weighting", "pcgrad") if stage in config.method.changed_stages
        ]
        return f"method={config.method.name}{''.join(changed[:1])} {NO_GRADIENTS}"
    if method.critic and not on_verl:
        return f"method={config.method.name} needs a critic, which only verl has. Use backend=verl."
    return None
