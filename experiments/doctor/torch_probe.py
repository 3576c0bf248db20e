"""Print, as JSON, what torch was built for and whether it can use the GPUs. It runs in a process of its own."""

import json

import torch


def first_error() -> str | None:
    """Run a kernel on each GPU. CUDA's errors give their cause in the first line, and then advice on debugging."""
    try:
        torch.cuda.init()
        for index in range(torch.cuda.device_count()):
            torch.ones(1, device=f"cuda:{index}").sum().item()
    except Exception as error:
        return str(error).strip().partition("\n")[0].rstrip(".") or repr(error)
    return None


if __name__ == "__main__":
    # The public `get_arch_list` may be empty where the driver is too old.
    architectures = torch._C._cuda_getArchFlags() if torch.version.cuda else None
    build = {"version": torch.__version__, "cuda": torch.version.cuda, "architectures": architectures or ""}
    print(json.dumps(build | {"error": first_error()}))
