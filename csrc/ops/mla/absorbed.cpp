// Absorbed MLA, for decode and for sparse attention: W_UK takes the queries to the latent, all heads attend to the
// cache, and W_UV follows.
#include "ops/mla/layer.h"
#include "ops/multiply_heads.h"
#include "ops/row_attention.h"

namespace kt {
namespace {

// Calls body(strip, next) for a run of one matrix's panels. `next` is the strip after it, or null.
template <class Body>
void for_strips_in(const Context& context, int panels, Share run, const Body& body) {
  const int nodes = static_cast<int>(context.pool.nodes().size());
  for (int node = 0; node < nodes; node++) {
    const Share share = Share::of(panels, node, nodes);
    Strips({&panels, 1}, 1, node, nodes)
        .for_each(std::max(0, run.first - share.first), std::min(share.count, run.first + run.count - share.first),
                  body);
  }
}

// multiply_heads() for a few tokens, in one phase. A task has whole heads, so it can first make their inputs, with
// before(head, worker). start_of(head) is what that reads first.
template <class Before, class StartOf, class OutOf>
void multiply_whole_heads(const Context& context, const Matrix& weight, const Rows& x, const Before& before,
                          const StartOf& start_of, const OutOf& out_of) {
  const MatmulKernel& kernel = context.kernels.matmuls[weight.format().index];
  const size_t stride = round_up(kernel.input_bytes(weight.columns()), kCacheLine);
  context.pool.for_each(weight.experts(), Pool::kAnySize, [&](int head, int worker) {
    before(head, worker);
    std::byte* prepared = context.scratch<std::byte>(worker, 1, x.count() * stride);
    const std::byte* inputs[kMaxDeferredTokens];
    for (int t = 0; t < x.count(); t++, prepared += stride) {
      kernel.prepare(x[t] + head * weight.columns(), weight.columns(), prepared);
      inputs[t] = prepared;
    }
    const std::byte* later = head + 1 < weight.experts() ? start_of(head + 1) : nullptr;
    for_strips_in(context, weight.panels(), {0, weight.panels()}, [&](const Strip& strip, const Strip* next) {
      float* tile = context.scratch<float>(worker, 0, x.count() * kStripRows);
      matmul_strip(context, worker, weight, head, strip, inputs, x.count(), tile,
                   next ? weight.start_of(head, next->first_panel) : later);
      for (int t = 0; t < x.count(); t++, tile += kStripRows) {
        std::copy_n(tile, strip.rows_of(weight), out_of(t) + head * weight.rows() + strip.first_row());
      }
    });
  });
}

// The deferred projection of the queries, if each head has whole panels of it.
const DeferredMatmul* take_queries(const Context& context, const MlaLayer& layer) {
  const DeferredMatmul* deferred = context.workspace.deferred;
  if (deferred && deferred->panels.size() == 1 && (deferred->heads == layer.heads || deferred->heads == 0) &&
      context.input(deferred->out).dim() % (layer.heads * kPanelRows) == 0) {
    return std::exchange(context.workspace.deferred, nullptr);
  }
  finish_deferred(context);
  return nullptr;
}

void absorb_few(const Context& context, const MlaLayer& layer, const Rows& queries, const Rows& absorbed) {
  const DeferredMatmul* projection = take_queries(context, layer);
  const int panels = projection ? projection->panels[0] / layer.heads : 0;
  const auto project = [&](int head, int worker) {
    if (!projection) return;
    for_strips_in(context, projection->panels[0], {head * panels, panels}, [&](const Strip& strip, const Strip* next) {
      projection->multiply(context, strip, next ? projection->start_of(*next) : layer.w_uk.start_of(head, 0), worker);
    });
    if (projection->split) projection->split(head);
  };
  const auto start_of = [&](int head) {
    return projection ? projection->start_of({0, head * panels, 1}) : layer.w_uk.start_of(head, 0);
  };
  multiply_whole_heads(context, layer.w_uk, queries, project, start_of, [&](int row) { return absorbed[row]; });
}

}  // namespace

void attend_absorbed(const Context& context, const MlaLayer& layer, const MlaRows& rows,
                     std::span<const int> sequences) {
  std::vector<int> tokens;  // of each row
  for (const int sequence : sequences) {
    for (int i = 0; i < context.step.tokens_of(sequence); i++) tokens.push_back(context.step.offsets[sequence] + i);
  }
  const int count = static_cast<int>(tokens.size());
  const Rows* queries = &rows.queries;
  if (count < queries->count()) {
    Rows& own = context.workspace.intermediate;
    own.reshape(count, queries->dim());
    context.for_rows(own, [&](int row) { std::copy_n(rows.queries[tokens[row]], own.dim(), own[row]); });
    queries = &own;
  }
  Rows& mixed = context.workspace.latents;  // each head's query, until its result takes its place
  mixed.reshape(count, layer.heads * layer.rank);
  const bool are_few = count <= kMaxDeferredTokens;
  if (are_few) {
    absorb_few(context, layer, *queries, mixed);
  } else {
    multiply_heads(context, layer.w_uk, *queries, [&](int row) { return mixed[row]; });
  }

  const KeySource source{&layer.cache, rows.selection};
  const auto head_of = [&](int row, int head) { return mixed[row] + head * layer.rank; };
  const auto load_query = [&](int row, int head, float* query) {
    const float* rope_part = rows.rope_queries[tokens[row]] + head * layer.rope_dim;
    layer.join_parts(tokens[row], head_of(row, head), rope_part, layer.scale, query);
  };
  const auto out_of = [&](int row) { return rows.out[tokens[row]]; };
  RowAttention attention{{&source, 1}, tokens, layer.heads, 0, layer.rank, {}, load_query, head_of};
  if (are_few) {
    attention.then = [&](const auto& finish) {
      multiply_whole_heads(
          context, layer.w_uv, mixed, [&](int head, int) { finish(head); },
          [&](int head) { return layer.w_uv.start_of(head, 0); }, out_of);
    };
  }
  attend_to_rows(context, attention);
  if (!are_few) multiply_heads(context, layer.w_uv, mixed, out_of);
}

}  // namespace kt
