// The matmuls of the x86 sets beyond AVX2, on an AVX2 processor: vectors through SIMDe, tiles through tile_model.h.
// Only a few formats are compiled, one for each way through the code. `nox -s emulated` has them all.
#include "emulated_avx512.h"
// Each set calls itself Simd, since it has a file of its own in the real build.
#define Simd Avx2Simd
#include "kernels/avx2/split_levels.h"
#include "kernels/avxvnni/simd.h"
#undef Simd

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <string_view>
#include <vector>

#include "kernels/amx/matmuls.h"
#include "kernels/generic/overrides.h"

namespace kt {
namespace {

using Formats = FormatList<Q8_0, Q5_1, Q2_K, Q5_K, Q6_K, IQ2_XS, IQ1_S, IQ5_K, Q2_0, INT4_Z128>;

// Other tile sizes are the same code, and slow to compile.
template <class S>
struct OneToken : S {
  static constexpr int kStreamTile = 0, kIntegerTile = 1, kStreamRuns = 1;
};

constexpr MatmulOverrides kAvx2 = integer_matmuls<Avx2Simd>(Formats{});
constexpr MatmulOverrides kAvxVnni = integer_matmuls<OneToken<AvxVnniSimd>>(Formats{});
constexpr MatmulOverrides kAvx512Base = integer_matmuls<OneToken<Simd>>(Formats{});
constexpr MatmulOverrides kAvx512 = integer_matmuls<OneToken<VnniSimd>>(Formats{});
constexpr MatmulOverrides kAmx = tiled_matmuls<kAvx512>(Formats{});

std::mt19937 generator;
const char* format_name = "";

#define CHECK(condition)                                                               \
  if (!(condition)) {                                                                  \
    std::fprintf(stderr, "line %d, with %s: %s\n", __LINE__, format_name, #condition); \
    std::exit(1);                                                                      \
  }

// Ends at a page that cannot be touched, so that a tile which reaches too far crashes.
template <class T>
class Fenced {
 public:
  explicit Fenced(size_t count) : count_(count), bytes_((count * sizeof(T) / page_ + 2) * page_) {
    start_ = static_cast<char*>(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    CHECK(start_ != MAP_FAILED && mprotect(end(), page_, PROT_NONE) == 0);
  }
  Fenced(const Fenced&) = delete;
  ~Fenced() { munmap(start_, bytes_); }

  T* end() const { return reinterpret_cast<T*>(start_ + bytes_ - page_); }
  T* begin() const { return end() - count_; }

 private:
  const size_t page_ = getpagesize(), count_, bytes_;
  char* start_;
};

using Bits = std::vector<uint32_t>;

// The tokens' inputs lie in reverse order, since an expert's may lie anywhere.
[[gnu::noinline]] Bits matmul(const MatmulKernel& kernel, const void* weights, int panels, int columns, const float* x,
                              int tokens) {
  const size_t input_bytes = kernel.input_bytes(columns), dim = panels * kPanelRows;
  const Fenced<std::byte> prepared(tokens * input_bytes);
  std::vector<const std::byte*> inputs(tokens);
  for (int t = 0; t < tokens; t++) {
    std::byte* input = prepared.end() - (t + 1) * input_bytes;
    kernel.prepare(x + t * columns, columns, input);
    inputs[t] = input;
  }
  const Fenced<uint32_t> out(tokens * dim);
  std::ranges::fill(out, ~0u);
  const auto* bytes = static_cast<const std::byte*>(weights);
  kernel.multiply({bytes, panels, columns, inputs.data(), tokens, reinterpret_cast<float*>(out.begin()), dim, bytes});
  return {out.begin(), out.end()};
}

std::vector<float> random_floats(size_t count) {
  std::vector<float> x(count);
  for (float& value : x) value = static_cast<float>(generator()) * 0x1p-31f - 1;
  return x;
}

bool is_finite(uint32_t bits) { return std::isfinite(std::bit_cast<float>(bits)); }

struct Layout {
  const char* name;
  int index, block_columns;
  size_t block_bytes, factors_at, factor_bytes;
};

// Integer sums are exact and every set scales them alike, so all must give AVX2's very bits.
[[gnu::noinline]] void compare(const MatmulKernel& kernel, const Layout& layout, int panels, int blocks, int tokens,
                               int fill = -1) {
  const int columns = blocks * layout.block_columns;
  const Fenced<uint8_t> weights(panels * blocks * layout.block_bytes);
  for (uint8_t& byte : weights) byte = fill < 0 ? generator() : fill;
  for (uint8_t* block = weights.begin(); block < weights.end(); block += layout.block_bytes) {
    // Such bytes make a modest number in every type of factor.
    for (size_t i = 0; i < layout.factor_bytes; i++) block[layout.factors_at + i] = 0x38 | generator() % 8;
  }
  std::vector<float> x = random_floats(tokens * columns);
  for (size_t i = 0; fill >= 0 && i < x.size(); i++) x[i] = i / columns % 2 ? 127 : -127;
  x.back() = NAN;
  Bits expected = matmul(kAvx2.matmuls[layout.index], weights.begin(), panels, columns, x.data(), tokens);
  Bits actual = matmul(kernel, weights.begin(), panels, columns, x.data(), tokens);
  const int sound = (tokens - 1) * panels * kPanelRows;
  CHECK(std::all_of(actual.begin(), actual.begin() + sound, is_finite));
  CHECK(std::equal(actual.begin(), actual.begin() + sound, expected.begin()));
  CHECK(std::none_of(actual.begin() + sound, actual.end(), is_finite));
}

template <class F>
Layout layout_of() {
  if constexpr (requires { typename F::Book; }) {
    uint32_t entries[F::Book::kEntries];
    for (uint32_t& entry : entries) entry = generator();
    F::Book::set(entries);
  }
  typename F::Block block;
  const size_t factors_at = reinterpret_cast<char*>(&block.d) - reinterpret_cast<char*>(&block);
  return {F::kName, AllFormats::index_of<F>(), F::Block::kColumns, sizeof block, factors_at, sizeof block.d};
}

template <class... F>
std::vector<Layout> layouts(FormatList<F...>) {
  return {layout_of<F>()...};
}

void compare_vectors(const MatmulOverrides& set) {
  for (const Layout& layout : layouts(Formats{})) {
    format_name = layout.name;
    compare(set.matmuls[layout.index], layout, 2, 512 / layout.block_columns + 1, 4);
    for (const int fill : {0x00, 0x7f, 0x80, 0xff}) compare(set.matmuls[layout.index], layout, 1, 1, 3, fill);
  }
}

void avxvnni_equals_avx2() { compare_vectors(kAvxVnni); }
void avx512base_equals_avx2() { compare_vectors(kAvx512Base); }
void avx512_equals_avx2() { compare_vectors(kAvx512); }

void integer_tiles_equal_avx2() {
  for (const Layout& layout : layouts(Formats{})) {
    format_name = layout.name;
    MatmulKernel kernel = kAvx512.matmuls[layout.index];
    kernel.multiply = kAmx.matmuls[layout.index].multiply;
    for (const int tokens : {kMinTiledTokens - 1, kMinTiledTokens, 16, 17, 32, 33, 49, 128, 131}) {
      const long before = TileModel::products;
      const int chunk = 256 / layout.block_columns;
      compare(kernel, layout, tokens < 128 ? 3 : 1, tokens % 2 ? 2 * chunk + 1 : std::max(1, chunk - 1), tokens);
      CHECK((TileModel::products > before) == (tokens >= kMinTiledTokens));
    }
    for (const int fill : {0x00, 0x7f, 0x80, 0xff}) compare(kernel, layout, 1, 1, 16, fill);
  }
}

// Truncates, and pads an odd row with a zero and nothing more.
constexpr MatmulKernel kBFloatTiles = {[](int columns) { return (columns + 1) / 2 * sizeof(uint32_t); },
                                       [](const float* row, int columns, std::byte* input) {
                                         auto* to = reinterpret_cast<uint16_t*>(input);
                                         for (int i = 0; i < columns; i++)
                                           to[i] = std::bit_cast<uint32_t>(row[i]) >> 16;
                                       },
                                       kAmx.matmuls[AllFormats::index_of<BF16>()].multiply, nullptr};

double truncated(float x) { return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0xffff0000); }

void bfloat_tiles_are_right_and_keep_a_tokens_bits() {
  constexpr int kTokens = 67, kPanels = 3, kRows = kPanels * kPanelRows;
  for (const int columns : {1, 32, 77, 512, 1090}) {
    const int blocks = (columns + 1) / 2;
    const std::vector<float> w = random_floats(kRows * columns);
    std::vector<float> x = random_floats(kTokens * columns);
    x.back() = NAN;
    const Fenced<BF16::Block> weights(kPanels * blocks);
    for (int i = 0; i < kRows * columns; i++) {
      const int row = i / columns, column = i % columns;
      weights.begin()[row / kPanelRows * blocks + column / 2].values[row % kPanelRows][column % 2] = {
          static_cast<uint16_t>(std::bit_cast<uint32_t>(w[i]) >> 16)};
    }
    const Bits together = matmul(kBFloatTiles, weights.begin(), kPanels, columns, x.data(), kTokens);
    for (int i = 0; i < (kTokens - 1) * kRows; i++) {
      double sum = 0, size = 0;
      for (int column = 0; column < columns; column++) {
        const double term = truncated(w[i % kRows * columns + column]) * truncated(x[i / kRows * columns + column]);
        sum += term, size += std::fabs(term);
      }
      CHECK(std::fabs(std::bit_cast<float>(together[i]) - sum) <= 0x1p-21 * size);
    }
    CHECK(std::none_of(together.end() - kRows, together.end(), is_finite));
    for (const int tokens : {1, 2, 16, 17, 32, 33}) {
      const Bits apart = matmul(kBFloatTiles, weights.begin(), kPanels, columns, &x[tokens * columns], tokens);
      CHECK(std::equal(apart.begin(), apart.end(), together.begin() + tokens * kRows));
    }
  }
}

void tiles_are_left_as_they_were_found() {
  const Layout layout = layouts(Formats{})[0];
  MatmulKernel integers = kAvx512.matmuls[layout.index];
  integers.multiply = kAmx.matmuls[layout.index].multiply;
  const std::vector<float> zeros(16 * 256);
  for (const MatmulKernel& kernel : {integers, kBFloatTiles}) {
    for (const uint8_t in_use : {0, 1}) {
      uint8_t found[64] = {in_use}, left[64];
      found[16] = 8 * in_use, found[48] = 3 * in_use;
      TileModel::load_config(found);
      const long before = TileModel::products;
      matmul(kernel, zeros.data(), 1, 256, zeros.data(), 16);
      TileModel::store_config(left);
      CHECK(TileModel::products > before && std::ranges::equal(found, left));
    }
  }
}

}  // namespace
}  // namespace kt

int main(int, char** arguments) {
#define CASE(name) std::pair<std::string_view, void (*)()>(#name, kt::name)
  for (const auto& [name, run] : {
           CASE(avxvnni_equals_avx2),
           CASE(avx512base_equals_avx2),
           CASE(avx512_equals_avx2),
           CASE(integer_tiles_equal_avx2),
           CASE(bfloat_tiles_are_right_and_keep_a_tokens_bits),
           CASE(tiles_are_left_as_they_were_found),
       }) {
    if (name == arguments[1]) return run(), 0;
  }
  return 2;
}
