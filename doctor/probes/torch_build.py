import importlib


def probe() -> dict[str, object]:
    torch = importlib.import_module("torch")
    # The public get_arch_list() is empty whenever the GPU is unusable, which is when the list matters most.
    flags = torch._C._cuda_getArchFlags() if torch.version.cuda else None
    return {"version": str(torch.__version__), "cuda": torch.version.cuda, "architectures": (flags or "").split()}
