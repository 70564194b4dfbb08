from doctor.facts.cpu import Cpu
from doctor.facts.extension import Extension
from doctor.finding import Finding, plural


def check_features(cpu: Cpu, extension: Extension) -> Finding:
    id = "cpu.features"
    if extension.error:
        return Finding(id, "skip", "The extension, which reads them, does not load.")
    runnable, forced = extension.runnable_sets, extension.forced_set
    if forced and forced not in runnable:
        missing = extension.kernel_sets.get(forced)
        reason = f"this processor lacks {', '.join(missing)}" if missing else "this build has no such kernel set"
        return Finding(
            id, "fail", f"KT_ISA is {forced}, but {reason}.", f"Unset it, or use one of: {', '.join(runnable)}."
        )
    if forced and forced != runnable[-1]:
        return Finding(id, "warn", f"KT_ISA forces the {forced} kernels, but {runnable[-1]} is faster.", "unset KT_ISA")
    if runnable == ["portable"] and "avx2" in extension.kernel_sets:
        return Finding(
            id,
            "warn",
            f"{cpu.model} lacks {', '.join(extension.kernel_sets['avx2'])}, so the portable kernels run, "
            "several times slower.",
            "In a virtual machine, pass the host's processor through (QEMU: -cpu host; Proxmox: CPU type host).",
        )
    return Finding(id, "ok", f"{cpu.model} runs the {runnable[-1]} kernels.")


def check_threads(cpu: Cpu) -> Finding:
    return Finding("cpu.threads", "ok", f"{plural(cpu.default_threads, 'thread')} by default: {thread_reason(cpu)}.")


def thread_reason(cpu: Cpu) -> str:
    if cpu.default_threads < cpu.cores:
        return f"a cgroup allows {cpu.quota:g} of the {cpu.cores} cores"
    return "one for each physical core"
