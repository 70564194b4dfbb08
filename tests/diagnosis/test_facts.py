"""Facts from a staged /proc and /sys, and what the checks make of them."""

import pytest

from doctor.checks import cpu, gpu, memory, numa
from doctor.examine import CHECKS, examine
from doctor.facts.child import ProbeError, run_probe
from doctor.facts.cpu import collect_cpu
from doctor.facts.extension import Extension
from doctor.facts.gpu import Driver, Gpu, Torch, collect_driver
from doctor.facts.machine import Machine
from doctor.facts.memory import Memory, collect_memory

GIB = 1 << 30
TWO_SOCKETS = {
    "sys/devices/system/node/online": "0-1",
    "sys/devices/system/node/node0/cpulist": "0-1,4-5",
    "sys/devices/system/node/node1/cpulist": "2-3,6-7",
    "sys/devices/system/node/node0/meminfo": "Node 0 MemTotal:  8000000 kB",
    "sys/devices/system/node/node1/meminfo": "Node 1 MemTotal:  8000000 kB",
    **{f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)},
}
MEMINFO = {"proc/meminfo": "MemTotal: 16777216 kB\nMemFree: 1 kB\nMemAvailable: 8388608 kB"}


@pytest.fixture
def stage(tmp_path):
    def stage(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return stage


@pytest.mark.parametrize(("allowed", "cores"), [(range(8), [2, 2]), ([0, 4], [1, 0]), ([0, 1, 6], [2, 1])])
def test_threads_are_the_physical_cores_in_the_affinity_mask(stage, allowed, cores):
    found = collect_cpu(stage(TWO_SOCKETS), set(allowed))
    assert [node.cores for node in found.nodes] == cores
    assert found.default_threads == sum(cores)


def test_a_system_without_sysfs_has_one_node(stage):
    assert [(node.cpus, node.cores) for node in collect_cpu(stage({}), {1, 2}).nodes] == [((1, 2), 2)]


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 4),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "0::/a/b",
                "sys/fs/cgroup/a/cpu.max": "250000 100000",
                "sys/fs/cgroup/a/b/cpu.max": "max 1",
            },
            2,
        ),
        (
            {
                "proc/self/cgroup": "4:cpu,cpuacct:/docker/1234\n3:cpuset:/",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 300000,
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000,
            },
            3,
        ),
    ],
)
def test_a_cgroup_quota_caps_the_threads(stage, files, threads):
    found = collect_cpu(stage(TWO_SOCKETS | files), set(range(8)))
    assert found.default_threads == threads
    assert ("cgroup" in cpu.check_threads(found).summary) == (threads < 4)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/",
            "sys/fs/cgroup/memory.max": 4 * GIB,
            "sys/fs/cgroup/memory.current": 3 * GIB,
            "sys/fs/cgroup/memory.stat": f"anon 1\ninactive_file {GIB // 2}\nactive_file {3 * GIB // 2}",
        },
        {
            "proc/self/cgroup": "5:memory:/",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": 4 * GIB,
            "sys/fs/cgroup/memory/memory.usage_in_bytes": 3 * GIB,
            "sys/fs/cgroup/memory/memory.stat": f"inactive_file 5\ntotal_inactive_file {2 * GIB}",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_cgroup_limits_memory_and_its_page_cache_counts_as_free(stage, files):
    assert collect_memory(stage(MEMINFO)) == Memory(16 * GIB, 8 * GIB, None, None)
    assert collect_memory(stage(files)) == Memory(16 * GIB, 3 * GIB, 4 * GIB, None)


def test_little_memory_and_no_huge_pages_are_warnings(stage):
    found = collect_memory(stage(MEMINFO | {"sys/kernel/mm/transparent_hugepage/enabled": "always madvise [never]"}))
    assert (memory.check_available(found).status, memory.check_huge_pages(found).status) == ("ok", "warn")
    assert "container" in memory.check_available(Memory(16 * GIB, GIB // 2, GIB, None)).fix


def test_numa(stage):
    found = collect_cpu(stage(TWO_SOCKETS), set(range(8)))
    assert "node 1 has 2 usable cores and 8.2 GB" in numa.check_nodes(found, Extension()).summary
    assert "SYS_NICE" in numa.check_nodes(found, Extension(numa_allowed=False)).fix
    lopsided = collect_cpu(stage({"sys/devices/system/node/node1/meminfo": "Node 1 MemTotal: 0 kB"}), set(range(8)))
    assert "Node 1 has cores but no memory" in numa.check_nodes(lopsided, Extension()).summary


def test_a_hypervisor_that_hides_avx2(stage):
    finding = cpu.check_features(collect_cpu(stage({})), Extension(kernel_sets={"portable": [], "avx2": ["avx2"]}))
    assert finding.status == "warn"
    assert "-cpu host" in finding.fix


def test_a_card_is_seen_on_the_bus(stage):
    devices = {"a": ("0x10de", "0x030200"), "b": ("0x10de", "0x040300"), "c": ("0x8086", "0x030000")}
    files = {
        f"sys/bus/pci/devices/{d}/{n}": v
        for d, vs in devices.items()
        for n, v in zip(("vendor", "class"), vs, strict=True)
    }
    assert collect_driver(stage(files)).cards_on_bus == 1
    assert "Install NVIDIA's driver" in gpu.check_use(Driver(cards_on_bus=1)).fix


@pytest.mark.parametrize(
    ("capability", "driver", "built", "cure"),
    [
        ((8, 9), (12, 8), "sm_80 sm_86 sm_90", None),
        ((8, 0), (12, 8), "sm_75 sm_86", "cu126"),
        ((7, 0), (13, 0), "sm_75 sm_80 compute_120", "cu126"),
        ((12, 0), (13, 0), "sm_80 sm_90", "cu130"),
        ((12, 0), (12, 8), "sm_90 compute_90", None),
        ((12, 0), (12, 6), "sm_90 compute_90", "cu128"),
        ((10, 3), (13, 0), "sm_100a", "cu130"),
    ],
)
def test_a_gpu_against_the_code_in_torch(capability, driver, built, cure):
    finding = gpu.check_architecture(
        Driver("1", driver, (Gpu("GPU", capability),)), Torch("2", "12.8", tuple(built.split()))
    )
    assert (finding.status, finding.fix and finding.fix.rpartition("/")[2]) == ("warn" if cure else "ok", cure)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import os; os.abort()", "crashed with Abort"),
        ("import time; time.sleep(99)", "no answer"),
        ("1 / 0", "by zero"),
    ],
)
def test_a_probe_that_dies_is_only_an_error(stage, monkeypatch, code, message):
    monkeypatch.syspath_prepend(stage({"dying_probe.py": code}))
    with pytest.raises(ProbeError, match=message):
        run_probe("dying_probe", timeout=1 if "sleep" in code else 60)


def test_a_check_that_crashes_is_one_finding():
    machine = Machine()
    machine.memory = None
    findings = examine(machine)
    assert [finding.id for finding in findings] == list(CHECKS)
    assert {f.id for f in findings if "check itself failed" in f.summary} == {"memory.available", "memory.huge_pages"}
