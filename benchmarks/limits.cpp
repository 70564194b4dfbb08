// The machine's two limits, as JSON: how fast some threads can read memory, and multiply int8.
// Built for the native processor by compare.py. Usage: limits THREADS
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace {

// The median of several runs of body(thread) on all threads.
template <class Body>
double seconds(int threads, Body body) {
  std::vector<double> runs;
  for (int run = 0; run < 5; run++) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    for (int thread = 0; thread < threads; thread++) running.emplace_back(body, thread);
    for (std::thread& thread : running) thread.join();
    runs.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(runs.begin(), runs.end());
  return runs[runs.size() / 2];
}

// Reads a word of each cache line, from several places at once. How many suit a core best depends on the processor.
template <int Streams>
uint64_t read(const uint64_t* words, size_t count) {
  uint64_t sum = 0;
  for (size_t i = 0; i < count / Streams; i += 8) {
    for (int stream = 0; stream < Streams; stream++) {
      __builtin_prefetch(words + stream * (count / Streams) + i + 256);
      sum += words[stream * (count / Streams) + i];
    }
  }
  return sum;
}

double read_bytes_per_second(int threads) {
  const size_t share = std::max<size_t>(128 << 20, (size_t{1} << 30) / threads) / 4096 * 4096;  // far beyond L3
  char* memory = static_cast<char*>(std::aligned_alloc(4096, share * threads + 4096));
  madvise(memory, share * threads, MADV_HUGEPAGE);
  seconds(threads, [&](int thread) { std::memset(memory + thread * share, 1, share); });
  double best = 1e9;
  for (const auto pattern : {read<1>, read<2>, read<4>, read<8>}) {
    best = std::min(best, seconds(threads, [&](int thread) {
                      const uint64_t sum = pattern(reinterpret_cast<uint64_t*>(memory + thread * share), share / 8);
                      asm volatile("" : : "r"(sum));
                    }));
  }
  std::free(memory);
  return static_cast<double>(share * threads) / best;
}

// Independent multiply-adds on registers alone. Zero where this program knows no instruction for them.
double multiply_adds_per_second([[maybe_unused]] int threads) {
#ifdef __AVX2__
#ifdef __AVX512VNNI__
  using Vector = __m512i;
  const auto step = [](Vector sum, Vector x) { return _mm512_dpbusd_epi32(sum, x, x); };
#else
  using Vector = __m256i;
  const auto step = [](Vector sum, Vector x) { return _mm256_add_epi16(sum, _mm256_maddubs_epi16(x, x)); };
#endif
  constexpr int kChains = 12, kRounds = 20'000'000;
  const double time = seconds(threads, [&](int) {
    Vector sums[kChains] = {}, x = {};
    for (int round = 0; round < kRounds; round++) {
#pragma GCC unroll 12
      for (int chain = 0; chain < kChains; chain++) {
        Vector sum = step(sums[chain], x);
        asm volatile("" : "+v"(sum), "+v"(x));  // so that nothing is folded or hoisted
        sums[chain] = sum;
      }
    }
  });
  return 1.0 * threads * kRounds * kChains * sizeof(Vector) / time;
#else
  return 0;
#endif
}

}  // namespace

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  const double read = read_bytes_per_second(threads), multiply = multiply_adds_per_second(threads);
  std::printf("{\"read\": %.0f, \"multiply\": %.0f}\n", read, multiply);
}
