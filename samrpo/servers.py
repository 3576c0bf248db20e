"""Tell apart the servers that rewards call. Two of them may give one name to different weights."""

from urllib.parse import urlsplit

from samrpo.secrets import masked, names_a_key_in_query, reveal, slow_digest


def server_name(url: str) -> str:
    """Return what stands for a server in a run's identity, such as `localhost:8000`.

    It holds no secret. Keys are left out, so a new one names the same server. Any query or unusual path is hashed.
    """
    parts = urlsplit(str(reveal(url)))
    _, _, host = parts.netloc.lower().rpartition("@")
    path = str(masked(parts.path)).rstrip("/")
    query = "&".join(parameter for parameter in parts.query.split("&") if not _is_key(parameter))
    if path in ("", "/v1", "/classify") and not query:
        return host
    route = f"{path}?{query}"
    return f"{host}/{slow_digest(route)[:8]}"


def _is_key(parameter: str) -> bool:
    name, _, value = parameter.partition("=")
    return names_a_key_in_query(name, value)
