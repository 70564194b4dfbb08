// The private extension module ktransformers._core. Its types are in ktransformers/_core.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "kernels/dispatch.h"
#include "ops/ops.h"
#include "ops/plan.h"
#include "runtime/bandwidth.h"

namespace nb = nanobind;

namespace kt {
namespace {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Indices = Array<const int32_t>;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

template <class T>
std::span<T> view(const Array<T>& array) {
  return {array.data(), array.size()};
}

std::vector<float> copy(const Array<const float>& array) { return {array.data(), array.data() + array.size()}; }

void bind_machine(nb::module_& m) {
  m.attr("COMPILER") = KT_COMPILER;
  m.attr("PAGE_TOKENS") = kPageTokens;
  m.def("cpu_features", cpu_features);
  m.def("kernel_sets", [] {
    nb::dict missing_features;
    for (const KernelSet& set : kernel_sets()) missing_features[set.name.c_str()] = set.missing_features();
    return missing_features;
  });
  m.def("kernel_needs", [] {
    nb::dict needs;
    for (const KernelSet& set : kernel_sets()) needs[set.name.c_str()] = set.needs;
    return needs;
  });
  m.def("seconds_to_read", seconds_to_read, ReleaseGil());

  nb::class_<Node>(m, "Node").def(nb::init<int, int, std::vector<int>>());
  nb::class_<Pool>(m, "Pool").def(nb::init<std::vector<Node>>());
  nb::class_<Region>(m, "Region")
      .def(nb::init<size_t>())
      .def("interleave",
           [](Region& region, const Pool& pool) { return interleave(region.data(), region.size(), pool.nodes()); })
      .def(
          "commit",
          [](const Region& region, Pool& pool, size_t offset, size_t bytes) {
            pool.lead([&] {
              pool.for_each(static_cast<int>(divide_up(bytes, kHugePage)), 1, [&](int page, int) {
                region.commit(offset + page * kHugePage, offset + std::min(bytes, (page + 1) * kHugePage));
              });
            });
          },
          ReleaseGil());
}

void bind_weights(nb::module_& m) {
  m.def("formats", [] {
    nb::dict block_columns;
    for (const Format& format : all_formats()) block_columns[format.name] = format.stored_columns;
    return block_columns;
  });
  m.def("packed_bytes", [](const std::string& format, int experts, int rows, int columns) {
    return Matrix::packed_bytes(find_format(format), experts, rows, columns);
  });
  nb::class_<Matrix>(m, "Matrix")
      .def("__init__",
           [](Matrix* self, std::shared_ptr<Region> region, size_t offset, const std::string& format, int experts,
              int rows, int columns) {
             new (self) Matrix(std::move(region), offset, find_format(format), experts, rows, columns);
           })
      .def(
          "fill",
          [](Matrix& matrix, Pool& pool, const std::string& source, int expert, int first_row,
             const Array<const uint8_t>& stored) {
            pool.lead([&] { matrix.fill(pool, find_format(source), expert, first_row, std::as_bytes(view(stored))); });
          },
          ReleaseGil());
}

void bind_plan(nb::module_& m) {
  nb::class_<Rotary>(m, "Rotary").def(nb::init<std::vector<float>, bool>());
  nb::class_<Draw>(m, "Draw").def(nb::init<float, int, float, float, float, float, float, uint64_t, uint64_t,
                                           std::vector<int32_t>, std::vector<int32_t>>());
  using PythonProjection = std::tuple<Matrix, std::optional<Array<const float>>, Slot>;

  nb::class_<Plan> plan(m, "Plan");
  const auto def_op = [&]<class... Arguments>(const char* name, std::unique_ptr<Op> (*make)(Arguments...)) {
    plan.def(name, [make](Plan& self, Arguments... arguments) { self.add(make(std::move(arguments)...)); });
  };
  def_op("embed", make_embed);
  def_op("glu", make_glu);
  def_op("select_rows", make_select_rows);
  def_op("route", make_route);
  def_op("experts", make_experts);
  def_op("attention", make_attention);
  plan.def("rms_norm", [](Plan& self, Slot x, const Array<const float>& weight, float epsilon,
                          Slot out) { self.add(make_rms_norm(x, copy(weight), epsilon, out)); })
      .def("linear",
           [](Plan& self, Slot x, const std::vector<PythonProjection>& given, float scale,
              std::optional<Slot> residual) {
             std::vector<Projection> projections;
             for (const auto& [weight, bias, out] : given) {
               projections.push_back({weight, bias ? copy(*bias) : std::vector<float>{}, out});
             }
             self.add(make_linear(x, std::move(projections), scale, residual));
           })
      .def("__init__", [](Plan* self, std::shared_ptr<Pool> pool, const std::string& kernels,
                          int slots) { new (self) Plan(std::move(pool), find_kernels(kernels), slots); })
      .def("finish", &Plan::finish)
      .def("seconds", &Plan::seconds, ReleaseGil())
      .def(
          "run",
          [](Plan& self, const Indices& tokens, const Indices& positions, const Indices& offsets, const Indices& pages,
             const Indices& page_offsets, const Indices& output_rows, const std::vector<std::optional<Draw>>& draws,
             const Array<float>& logits) {
            const Step step{view(tokens), view(positions),    view(offsets),
                            view(pages),  view(page_offsets), view(output_rows)};
            return self.run(step, draws, view(logits));
          },
          ReleaseGil());
}

}  // namespace
}  // namespace kt

NB_MODULE(_core, m) {
  nb::set_leak_warnings(false);  // a model that is still open at exit is no fault
  kt::bind_machine(m);
  kt::bind_weights(m);
  kt::bind_plan(m);
}
