#include "kernels/dispatch.h"

#include <algorithm>
#include <stdexcept>

#include "runtime/os.h"

#ifdef KT_X86
#include <cpuid.h>
#endif

namespace kt {

[[maybe_unused]] static Kernels with_overrides(Kernels kernels, const MatmulOverrides& overrides) {
  for (int format = 0; format < AllFormats::kCount; format++) {
    MatmulKernel& ours = kernels.matmuls[format];
    const MatmulKernel& theirs = overrides.matmuls[format];
    if (theirs.prepare) ours.input_bytes = theirs.input_bytes, ours.prepare = theirs.prepare;
    if (theirs.multiply) ours.multiply = theirs.multiply;
  }
  if (overrides.integer_peak) kernels.integer_peak = overrides.integer_peak;
  if (overrides.bfloat_peak) kernels.bfloat_peak = overrides.bfloat_peak;
  return kernels;
}

#ifdef KT_X86
constexpr bool kEmulateAvx512 = KT_EMULATE_AVX512;

std::vector<std::string> cpu_features() {
  enum Register { kEax, kEbx, kEcx, kEdx };
  const auto reported = [](unsigned leaf, unsigned subleaf, Register which, int bit) {
    unsigned r[4];
    return __get_cpuid_count(leaf, subleaf, r + kEax, r + kEbx, r + kEcx, r + kEdx) && (r[which] >> bit & 1);
  };
  // The registers that the operating system saves on a context switch. A hypervisor can withhold them.
  unsigned saved = 0, unused;
  if (reported(1, 0, kEcx, 27)) asm volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
  constexpr unsigned kYmm = 0x06, kZmm = 0xe6, kTiles = 0x60000;

  constexpr struct {
    const char* name;
    unsigned leaf, subleaf;
    Register which;
    int bit;
    unsigned state;
  } kFeatures[] = {
      {"avx", 1, 0, kEcx, 28, kYmm},        {"fma", 1, 0, kEcx, 12, kYmm},        {"f16c", 1, 0, kEcx, 29, kYmm},
      {"avx2", 7, 0, kEbx, 5, kYmm},        {"avx512f", 7, 0, kEbx, 16, kZmm},    {"avx512dq", 7, 0, kEbx, 17, kZmm},
      {"avx512bw", 7, 0, kEbx, 30, kZmm},   {"avx512vl", 7, 0, kEbx, 31, kZmm},   {"avx512_vnni", 7, 0, kEcx, 11, kZmm},
      {"avx512_bf16", 7, 1, kEax, 5, kZmm}, {"avx_vnni", 7, 1, kEax, 4, kYmm},    {"amx_tile", 7, 0, kEdx, 24, kTiles},
      {"amx_int8", 7, 0, kEdx, 25, kTiles}, {"amx_bf16", 7, 0, kEdx, 22, kTiles},
  };
  std::vector<std::string> features;
  for (const auto& f : kFeatures) {
    const bool present = (saved & f.state) == f.state && reported(f.leaf, f.subleaf, f.which, f.bit);
    const bool beyond_avx2 = f.state != kYmm || f.subleaf;
    if (present || (kEmulateAvx512 && beyond_avx2)) features.push_back(f.name);
  }
  return features;
}

static Kernels avx512_kernels() {
  const Kernels kernels = with_overrides(kAvx512Kernels, kAvx512VnniMatmuls);
  return std::ranges::count(cpu_features(), "avx512_bf16") ? with_overrides(kernels, kAvx512BFloatMatmuls) : kernels;
}
#elif defined(KT_NEON)
std::vector<std::string> cpu_features() { return os::arm_features(); }

static Kernels neon_kernels() {
#ifdef KT_I8MM
  if (std::ranges::count(cpu_features(), "i8mm")) return with_overrides(kNeonKernels, kI8mmMatmuls);
#endif
  return kNeonKernels;
}
#else
std::vector<std::string> cpu_features() { return {}; }
#endif

std::vector<KernelSet> kernel_sets() {
  std::vector<KernelSet> sets{{"portable", &kPortableKernels, {}}};
#ifdef KT_X86
  std::vector<std::string> needs{"avx", "fma", "f16c", "avx2"};
  sets.push_back({"avx2", &kAvx2Kernels, needs});
#ifdef KT_AVXVNNI
  static const Kernels avxvnni = with_overrides(kAvx2Kernels, kAvxVnniMatmuls);
  sets.push_back({"avxvnni", &avxvnni, needs});
  sets.back().needs.push_back("avx_vnni");
#endif
  needs.insert(needs.end(), {"avx512f", "avx512dq", "avx512bw", "avx512vl"});
  sets.push_back({"avx512base", &kAvx512Kernels, needs});
  needs.push_back("avx512_vnni");
  static const Kernels avx512 = avx512_kernels();
  sets.push_back({"avx512", &avx512, needs});
#ifdef KT_AMX
  needs.insert(needs.end(), {"amx_tile", "amx_int8", "amx_bf16", "avx512_bf16"});
  static const Kernels amx = with_overrides(avx512, kAmxMatmuls);
  sets.push_back({"amx", &amx, needs});
#endif
#elif defined(KT_NEON)
  static const Kernels neon = neon_kernels();
  sets.push_back({"neon", &neon, {"asimddp"}});
#endif
  return sets;
}

std::vector<std::string> KernelSet::missing_features() const {
  std::vector<std::string> missing = needs;
  for (const std::string& feature : cpu_features()) std::erase(missing, feature);
  return missing;
}

std::string request_permission([[maybe_unused]] const std::string& name) {
#ifdef KT_AMX
  if (name == "amx" && !kEmulateAvx512) return os::request_amx_permission();
#endif
  return {};
}

const Kernels& find_kernels(const std::string& name) {
  // Found once, since CPUID is slow in a virtual machine.
  static const std::vector<KernelSet> usable = [] {
    std::vector<KernelSet> sets = kernel_sets();
    std::erase_if(sets, [](const KernelSet& set) { return !set.missing_features().empty(); });
    return sets;
  }();
  for (const KernelSet& set : usable) {
    if (set.name != name) continue;
    const std::string refusal = request_permission(name);
    if (refusal.empty()) return *set.kernels;
    throw std::invalid_argument("the system refuses the permission to use " + name + ": " + refusal);
  }
  throw std::invalid_argument("the kernel set " + name + " cannot run on this processor");
}

}  // namespace kt
