// Compares every NEON kernel with the portable one, and a token among many with the same token alone.
// The arguments are the features that the processor is known to have.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <span>

#include "kernels/dispatch.h"

namespace kt {
namespace {

using Row = std::vector<float>;
using Bytes = std::vector<std::byte>;

constexpr float kEpsilon = 0x1p-24f, kUntouched = -12345;
const Kernels *neon, *const portable = &kPortableKernels;
std::mt19937 generator;
int checks, failures;

void expect(bool holds, const std::string& subject, const char* claim) {
  checks++;
  if (!holds) failures++, std::printf("%s: it is false that %s\n", subject.c_str(), claim);
}

float uniform() { return std::uniform_real_distribution<float>(-1, 1)(generator); }

Row random_row(size_t count, float size = 1) {
  Row row(count);
  for (float& value : row) value = size * uniform();
  return row;
}

std::vector<Half> random_halves(size_t count) {
  std::vector<Half> halves(count);
  for (Half& value : halves) value = to_half(uniform());
  return halves;
}

bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

bool close(float actual, float expected, float bound) {
  return actual == expected || std::abs(actual - expected) <= bound || (std::isnan(actual) && std::isnan(expected));
}

// The sets differ only in which multiplies are fused. `floor` is the size of the terms that may cancel.
template <class Run>
void compare(const std::string& subject, float floor, Run run) {
  const auto near = [&](float a, float b) { return close(a, b, 64 * kEpsilon * (std::abs(b) + floor)); };
  expect(std::ranges::equal(run(*neon), run(*portable), near), subject, "the sets agree");
}

void randomize(float& value) { value = uniform(); }
void randomize(Half& value) { value = to_half(uniform()); }
void randomize(BFloat& value) { value.bits = std::bit_cast<uint32_t>(uniform()) >> 16; }
void randomize(E8M0& value) { value.bits = 124 + generator() % 4; }
void randomize(E4M3& value) { value.bits = generator() % 0x7f; }
template <class Value, size_t Count>
void randomize(Value (&values)[Count]) {
  for (Value& value : values) randomize(value);
}

struct Weights {
  static constexpr int kPanels = 2, kRows = kPanels * kPanelRows, kStride = kRows + 3;
  std::string name;
  int format, columns;
  Bytes panels;

  // Each token's row is kStride long, and one more row follows, to show a store that strays.
  Row times(const Kernels& kernels, std::span<const Row> tokens) const {
    const MatmulKernel& kernel = kernels.matmuls[format];
    std::vector<Bytes> prepared(tokens.size(), Bytes(kernel.input_bytes(columns)));
    std::vector<const std::byte*> inputs;
    for (size_t t = 0; t < tokens.size(); t++) {
      kernel.prepare(tokens[t].data(), columns, prepared[t].data());
      inputs.push_back(prepared[t].data());
    }
    Row out((tokens.size() + 1) * kStride, kUntouched);
    kernel.multiply({panels.data(), kPanels, columns, inputs.data(), int(tokens.size()), out.data(), kStride, nullptr});
    return out;
  }

  Row row(const Kernels& kernels, int index) const {
    Row all(columns * kPanelRows), out(columns);
    const std::byte* panel = panels.data() + index / kPanelRows * panels.size() / kPanels;
    kernels.matmuls[format].read_columns(panel, 0, columns, all.data());
    for (int i = 0; i < columns; i++) out[i] = all[i * kPanelRows + index % kPanelRows];
    return out;
  }
};

// Any bytes are valid codes and scales. They are all `fill`, or random if that is negative.
template <class F>
Weights make_weights(int columns, int fill) {
  using Block = typename F::Block;
  std::vector<Block> blocks(Weights::kPanels * ((columns + Block::kColumns - 1) / Block::kColumns));
  const auto bytes = std::as_writable_bytes(std::span(blocks));
  for (std::byte& byte : bytes) byte = std::byte(fill < 0 ? generator() : fill);
  for (Block& block : blocks) {
    if constexpr (requires { block.d; }) {
      randomize(block.d);
    } else {
      randomize(block.values);
    }
    if constexpr (requires { block.scale; }) randomize(block.scale);
  }
  return {F::kName, AllFormats::index_of<F>(), columns, {bytes.begin(), bytes.end()}};
}

void check_matmul(const Weights& weights, const std::vector<Row>& tokens) {
  const Row actual = weights.times(*neon, tokens), expected = weights.times(*portable, tokens);
  bool rows_agree = true, matmuls_agree = true;
  for (int index = 0; index < Weights::kRows; index++) {
    const Row row = weights.row(*portable, index);
    rows_agree &= same_bits(weights.row(*neon, index), row);
    const float largest = std::abs(std::ranges::max(row, {}, [](float w) { return std::abs(w); }));
    for (size_t t = 0; t < tokens.size(); t++) {
      float magnitude = 0;
      for (const float x : tokens[t]) magnitude += std::abs(x);
      const float ours = actual[t * Weights::kStride + index], theirs = expected[t * Weights::kStride + index];
      const float bound = 8 * kEpsilon * magnitude * largest;
      matmuls_agree &= std::isfinite(magnitude) ? std::abs(ours - theirs) <= bound : !std::isfinite(ours);
    }
  }
  expect(rows_agree, weights.name, "the sets read the same rows");
  expect(matmuls_agree, weights.name, "the sets' matmuls agree");

  Row alone;
  for (const Row& token : tokens) {
    const Row out = weights.times(*neon, {&token, 1});
    alone.insert(alone.end(), out.begin(), out.begin() + Weights::kRows);
    alone.resize(alone.size() + Weights::kStride - Weights::kRows, kUntouched);
  }
  // Which NaN an operation passes on depends on the order of its operands.
  const auto one_nan = [](Row row) {
    std::ranges::replace_if(row, [](float value) { return std::isnan(value); }, NAN);
    return row;
  };
  for (size_t count = 1; count <= tokens.size(); count++) {
    Row wanted(alone.begin(), alone.begin() + count * Weights::kStride);
    wanted.resize(wanted.size() + Weights::kStride, kUntouched);
    const Row together = weights.times(*neon, std::span(tokens).first(count));
    expect(same_bits(one_nan(together), one_nan(wanted)), weights.name,
           "many tokens give the bits of one, and no more");
  }
}

template <class F>
void check_format() {
  if constexpr (requires { typename F::Book; }) {
    uint32_t entries[F::Book::kEntries];
    for (uint32_t& entry : entries) entry = generator();
    F::Book::set(entries);
  }
  // One block, and then two chunks of unpacked weights and part of a third.
  for (const int columns : {Quantized<F> ? F::Block::kColumns : 7, Quantized<F> ? 1024 + F::Block::kColumns : 301}) {
    std::vector<Row> tokens;
    for (int t = 0; t < 13; t++) tokens.push_back(random_row(columns, std::pow(10.0f, t - 6.0f)));
    tokens[5][3] = NAN, tokens[8].back() = INFINITY, tokens[10].assign(columns, 0);
    check_matmul(make_weights<F>(columns, -1), tokens);
  }
  if constexpr (Quantized<F>) {
    for (const int fill : {0x00, 0x7f, 0x80, 0xff}) {
      check_matmul(make_weights<F>(256, fill), {Row(256, 127), Row(256, -127), Row(256, 127)});
    }
  }
}

template <class... Formats>
void check_formats(FormatList<Formats...>) {
  (check_format<Formats>(), ...);
}

void check_halves() {
  // Every Half, and the floats at and around the tie above it.
  Row x;
  for (uint32_t bits = 0; bits < 0x10000; bits++) {
    const float value = to_float(Half{uint16_t(bits)}), tie = (value + to_float(Half{uint16_t(bits + 1)})) / 2;
    x.insert(x.end(), {value, tie, std::nextafter(tie, 0.0f), std::nextafter(tie, 2 * tie)});
  }
  x.insert(x.end(), {65519, 65520, 1e30f});
  std::vector<Half> halves(x.size());
  neon->to_halves(x.data(), int(x.size()), halves.data());
  const auto rounds_to = [](float value, Half half) {
    return std::isnan(value) ? std::isnan(to_float(half)) : to_half(value).bits == half.bits;
  };
  expect(std::ranges::equal(x, halves, rounds_to), "to_halves", "it rounds to nearest, ties to even");
}

void check_rows(int count, float odd_value) {
  Row x = random_row(count, 12);
  x[count / 2] = odd_value;
  const Row y = random_row(count, 12);
  const auto check = [&](const char* name, float floor, auto kernel) {
    compare(name + (" of " + std::to_string(count) + " with " + std::to_string(odd_value)), floor,
            [&](const Kernels& k) {
              Row out(count + 1, kUntouched);
              kernel(k, out.data());
              return out;
            });
  };
  check("rms_norm", 0, [&](auto& k, float* out) { k.rms_norm(x.data(), y.data(), 1e-6f, count, out); });
  check("swiglu", 0, [&](auto& k, float* out) { k.swiglu(x.data(), y.data(), count, out); });
  check("glu", 0, [&](auto& k, float* out) { k.glu(x.data(), y.data(), {1.7f, 0.1f, 7, 1}, count, out); });
  check("sigmoid", 0, [&](auto& k, float* out) { k.sigmoid(x.data(), count, out); });
  check("scale", 0, [&](auto& k, float* out) { k.scale_add(x.data(), 0.3f, nullptr, count, out); });
  check("scale_add", 1, [&](auto& k, float* out) { k.scale_add(x.data(), 0.3f, y.data(), count, out); });
  check("max_finite", 0, [&](auto& k, float* out) { *out = k.max_finite(x.data(), count); });
  if (odd_value > 12) return;
  check("exponentiate", 0, [&](auto& k, float* out) { out[count] = k.exponentiate(x.data(), 12, 0.7f, count, out); });
}

void check_attention(int tokens) {
  constexpr int kWidth = 40, kStrips = 2, kRows = 13, kPartial = kStrips * kValueStrip + kPartialTail;
  constexpr int kPage = (kWidth + kStrips * kValueStrip) * kPageTokens;
  const std::vector<Half> cache = random_halves(kSegmentPages * kPage);
  const Row queries = random_row(kRows * kWidth, 0.3f);
  Visible visible[kRows];
  for (int row = 0; row < kRows; row++) visible[row] = {row * tokens / 40, std::max(1, tokens - kRows + 1 + row)};
  const auto attend = [&](const Kernels& kernels, int first, int rows) {
    Row partials(rows * kPartial);
    Segment segment{{}, kWidth, kStrips, &queries[first * kWidth], visible + first, rows, partials.data()};
    for (int page = 0; page < kSegmentPages; page++) segment.pages[page] = &cache[page * kPage];
    kernels.attend(segment);
    return partials;
  };
  compare("attend", 1, [&](const Kernels& kernels) { return attend(kernels, 0, kRows); });
  Row alone;
  for (int row = 0; row < kRows; row++) {
    std::ranges::copy(attend(*neon, row, 1), std::back_inserter(alone));
    expect(same_bits(attend(*neon, 0, row + 1), alone), "attend", "many rows give the bits of one");
  }
  compare("merge", 1, [&](const Kernels& kernels) {
    Row earlier(alone.begin(), alone.begin() + kPartial);
    kernels.merge(earlier.data(), &alone[kPartial], kStrips * kValueStrip);
    return earlier;
  });
}

void check_mla(int tokens) {
  constexpr int kKeyStrips = 3, kValueStrips = 2, kPage = kKeyStrips * kPageTokens * kValueStrip;
  const std::vector<Half> cache = random_halves(kSegmentPages * kPage);
  const Row queries = random_row(kKeyStrips * kValueStrip * kMlaHeads, 0.2f);
  compare("attend_mla", 1, [&](const Kernels& kernels) {
    Row partials(kMlaHeads * (kValueStrips * kValueStrip + kPartialTail));
    MlaSegment segment{{}, kKeyStrips, kValueStrips, tokens, queries.data(), partials.data()};
    for (int page = 0; page < kSegmentPages; page++) segment.pages[page] = &cache[page * kPage];
    kernels.attend_mla(segment);
    return partials;
  });
}

void check_delta_rule() {
  constexpr int kKeys = 12, kValues = 37, kState = kKeys * 48;
  const Row start = random_row(kState + kValues), query = random_row(kKeys), key = random_row(kKeys);
  const Row value = random_row(kValues);
  const Row decays = random_row(kKeys), decayed_key = random_row(kKeys);
  for (const float* by_row : {static_cast<const float*>(nullptr), decays.data()}) {
    compare("delta_rule", 1, [&](const Kernels& kernels) {
      Row both = start;
      const DeltaStep steps[] = {
          {query.data(), key.data(), value.data(), 0.9f, 0.4f, &both[kState], by_row, decayed_key.data()},
          {key.data(), query.data(), value.data(), 0.5f, 0.1f, &both[kState], by_row, decayed_key.data()}};
      kernels.delta_rule(both.data(), kKeys, kValues, steps, 2);
      return both;
    });
  }
}

void check_all(const std::vector<std::string>& features) {
  const KernelSet set = kernel_sets().back();
  expect(cpu_features() == features, "dispatch", "it finds the processor's features");
  expect(set.name == "neon" && set.missing_features().empty() != features.empty(), "dispatch", "NEON needs dotprod");
  if (failures || features.empty()) return;
  neon = &find_kernels("neon");
  constexpr int kQuantized = AllFormats::index_of<Q4_K>();
  const bool uses_i8mm = neon->matmuls[kQuantized].multiply != kNeonKernels.matmuls[kQuantized].multiply;
  expect(uses_i8mm == (features.back() == "i8mm"), "dispatch", "i8mm is used just where it exists");

  check_formats(AllFormats{});
  check_halves();
  for (const int count : {1, 16, 75}) {
    for (const float odd_value : {0.0f, -1000.0f, 1e30f, INFINITY, -INFINITY, NAN}) check_rows(count, odd_value);
  }
  for (const int tokens : {1, 2, 3, 4, 5, 6, 45, kSegmentTokens}) check_attention(tokens), check_mla(tokens);
  check_delta_rule();
}

}  // namespace
}  // namespace kt

int main(int count, char** arguments) {
  kt::check_all({arguments + 1, arguments + count});
  std::printf("%d of %d checks failed\n", kt::failures, kt::checks);
  return kt::failures != 0;
}
