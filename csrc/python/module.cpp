// The private extension module ktransformers._core. Its types are in ktransformers/_core.pyi.
#include "kernels/dispatch.h"
#include "ops/handoff.h"
#include "ops/ops.h"
#include "ops/peak.h"
#include "ops/training_experts.h"
#include "python/bindings.h"
#include "runtime/bandwidth.h"
#include "runtime/mmap_guard.h"
#include "runtime/numa.h"

namespace kt {
namespace {

void bind_machine(nb::module_& m) {
  m.attr("COMPILER") = KT_COMPILER;
  m.attr("HUGE_PAGE") = kHugePage;
  m.attr("MAX_DEFERRED_TOKENS") = kMaxDeferredTokens;
  m.attr("MIN_EXPANDED_TOKENS") = kMinExpandedTokens;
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
  m.def("request_permission", request_permission);
  m.def("seconds_to_read", seconds_to_read, ReleaseGil());
  m.def(
      "peak_rate",
      [](Pool& pool, const std::string& name, const std::string& type) {
        const Kernels& own = find_kernels(name);
        return peak_rate(pool, type == "int8" ? own.integer_peak : type == "BF16" ? own.bfloat_peak : own.float_peak);
      },
      ReleaseGil());

  nb::class_<Node>(m, "Node").def(nb::init<int, int, std::vector<int>>());
  nb::class_<Pool>(m, "Pool")
      .def(nb::init<std::vector<Node>>())
      .def("quiet_seconds", &Pool::quiet_seconds)
      .def("phases", &Pool::phases, ReleaseGil());
  nb::class_<Region>(m, "Region")
      .def(nb::init<size_t>())
      .def("bind",
           [](const Region& region, const Pool& pool, size_t node, size_t offset, size_t bytes, bool strict) {
             expect(offset % kHugePage == 0 && offset <= region.size() && bytes <= region.size() - offset,
                    "the bytes lie outside the region");
             const auto policy = strict ? os::NumaPolicy::kBind : os::NumaPolicy::kPreferred;
             return os::set_numa_policy(region.data() + offset, bytes, policy, {pool.nodes().at(node).id});
           })
      .def(
          "commit",
          [](const Region& region, Pool& pool, int node, size_t offset, size_t bytes) {
            commit(pool, node, region, offset, bytes);
          },
          ReleaseGil())
      .def("spread", [](const Region& region, Pool& pool) { spread(pool, region); }, ReleaseGil());
}

// The Rows and Scales of ktransformers/quant_types.
using Bytes = nb::ndarray<const uint8_t, nb::ndim<2>, nb::device::cpu>;
using PythonScales = std::tuple<Bytes, std::string, int, int, int, float>;
using PythonRows = std::tuple<Bytes, std::optional<PythonScales>>;

const std::byte* first_byte(const Bytes& rows) {
  expect(rows.size() > 0 && (rows.shape(1) == 1 || rows.stride(1) == 1), "a stored row must be contiguous");
  return reinterpret_cast<const std::byte*>(rows.data());
}

StoredRows checked(const PythonRows& given, const Format& format, int columns) {
  const auto& [codes, scales] = given;
  expect(codes.shape(1) == format.stored_row_bytes(columns), "the stored rows have the wrong length");
  expect(scales.has_value() == (format.pack_scales != nullptr), "scales are missing or unwanted");
  StoredRows rows{first_byte(codes), size_t(codes.stride(0)), static_cast<int>(codes.shape(0)), {}};
  if (!scales) return rows;
  const auto& [values, type, tile_rows, tile_columns, first_row, second] = *scales;
  const size_t size = type == "E8M0" || type == "F8_E4M3" ? 1 : find_format(type).stored_bytes;
  expect(tile_rows > 0 && tile_columns > 0 && first_row >= 0 &&
             values.shape(0) >= size_t(divide_up(first_row + rows.count, tile_rows)) &&
             values.shape(1) >= divide_up(columns, tile_columns) * size,
         "there are too few scales");
  rows.scales = {first_byte(values),
                 size_t(values.stride(0)),
                 Scales::type_named(type),
                 tile_rows,
                 tile_columns,
                 first_row,
                 second};
  return rows;
}

void bind_weights(nb::module_& m) {
  m.def("formats", [] {
    nb::dict block_columns;
    for (const Format& format : all_formats()) block_columns[format.name] = format.stored_columns;
    return block_columns;
  });
  m.def("codebook_entries", [](const std::string& format) { return find_format(format).codebook_entries; });
  m.def("set_codebook", [](const std::string& format, const Array<const uint32_t>& entries) {
    const Format& owner = find_format(format);
    expect(owner.set_codebook && entries.size() == owner.codebook_entries, "the codebook has the wrong size");
    owner.set_codebook(view(entries).data());
  });
  m.def("packed_bytes", [](const std::string& format, int experts, int rows, int columns) {
    return Matrix::packed_bytes(find_format(format), experts, rows, columns);
  });
  m.def("share_bytes", [](const std::string& format, int experts, int rows, int columns, int nodes) {
    return Matrix::share_bytes(find_format(format), experts, rows, columns, nodes);
  });
  m.def("panel_bytes", [](const std::string& format, int columns) { return find_format(format).panel_bytes(columns); });
  m.def("mapped_matrix",
        [](const std::string& kernels, const std::string& name, const std::vector<PythonRows>& given, int columns) {
          std::vector<StoredRows> experts;
          for (const PythonRows& rows : given) experts.push_back(checked(rows, find_format(name), columns));
          return Matrix(find_kernels(kernels), find_format(name), std::move(experts), columns);
        });
  nb::class_<MmapGuard>(m, "MmapGuard")
      .def(
          "__init__",
          [](MmapGuard* self, const Array<const uint8_t>& mapping) {
            new (self) MmapGuard(std::as_bytes(view(mapping)));
          },
          nb::arg().noconvert(), nb::keep_alive<1, 2>())
      .def("faulted", &MmapGuard::faulted);
  nb::class_<Matrix>(m, "Matrix")
      .def("__init__",
           [](Matrix* self, std::shared_ptr<Region> region, const std::vector<size_t>& offsets,
              const std::string& format, int experts, int rows, int columns) {
             new (self) Matrix(std::move(region), offsets, find_format(format), experts, rows, columns);
           })
      .def(
          "copy_panels",
          [](const Matrix& matrix, Pool& pool, const std::vector<int>& experts, size_t first,
             const Array<uint8_t>& out) {
            pool.lead([&] { matrix.copy_panels(pool, experts, first, std::as_writable_bytes(view(out))); });
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert(), ReleaseGil())
      .def("as_last_of", &Matrix::as_last_of)
      .def(
          "replace",
          [](Matrix& matrix, Pool& pool, int leaving, int arriving, const Array<const uint8_t>& panels) {
            pool.lead([&] { matrix.replace(pool, leaving, arriving, std::as_bytes(view(panels))); });
          },
          ReleaseGil())
      .def(
          "fill",
          [](Matrix& matrix, Pool& pool, const std::string& kernels, const std::string& name, int expert, int first_row,
             const PythonRows& rows) {
            const Format& source = find_format(name);
            const Kernels& own = find_kernels(kernels);
            pool.lead(
                [&] { matrix.fill(pool, own, source, expert, first_row, checked(rows, source, matrix.columns())); });
          },
          ReleaseGil());
}

void bind_handoff(nb::module_& m) {
  m.def("check_step", [](const StepArrays& arrays, int page_count, int window_page_count, int state_count) {
    step_of(arrays).validate(kPageTokens, page_count, window_page_count, state_count);
  });
  const auto shared = nb::arg().noconvert();
  nb::class_<Handoff>(m, "Handoff")
      .def("__init__", [](Handoff* self, std::shared_ptr<Pool> pool,
                          const std::string& kernels) { new (self) Handoff(std::move(pool), find_kernels(kernels)); })
      .def(
          "add",
          [](Handoff& self, Matrix gate, Matrix up, Matrix down, ExpertOptions options, int top_k,
             const Array<float>& x, const Array<float>& routing, const Array<float>& y) {
            return self.add(gate, up, down, std::move(options), top_k, {view(x), view(routing), view(y)});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), shared, shared, shared)
      .def("run", &Handoff::run, ReleaseGil())
      .def(
          "serve",
          [](Handoff& self, int first_layer, int end_layer, const Array<int32_t>& ready, const Array<int32_t>& done) {
            self.serve(first_layer, end_layer, {view(ready), done.data()});
          },
          nb::arg(), nb::arg(), shared, shared)
      .def("finish", &Handoff::finish, ReleaseGil())
      .def(
          "sample",
          [](Handoff& self, const std::vector<std::optional<Draw>>& draws, const Array<float>& logits) {
            return self.sample(draws, view(logits));
          },
          ReleaseGil())
      .def("seconds", &Handoff::seconds, ReleaseGil())
      .def("delay", &Handoff::delay);
}

using Table = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

Rows rows_of(const Table& table) {
  return {table.data(), static_cast<int>(table.shape(0)), static_cast<int>(table.shape(1))};
}

void bind_training(nb::module_& m) {
  const auto shared = nb::arg().noconvert();
  nb::class_<TrainingExperts>(m, "TrainingExperts")
      .def("__init__",
           [](TrainingExperts* self, std::shared_ptr<Pool> pool, const std::string& kernels, bool may_round) {
             new (self) TrainingExperts(std::move(pool), find_kernels(kernels), may_round);
           })
      .def("add", &TrainingExperts::add)
      .def(
          "forward",
          [](TrainingExperts& self, int layer, const Table& x, const Table& routing, const Table& y,
             const Table& saved) { self.forward(layer, rows_of(x), rows_of(routing), rows_of(y), rows_of(saved)); },
          nb::arg(), shared, shared, shared, shared, ReleaseGil())
      .def(
          "backward",
          [](TrainingExperts& self, int layer, const Table& routing, const Table& saved, const Table& dy,
             const Table& dx, const Table& dweights) {
            self.backward(layer, rows_of(routing), rows_of(saved), rows_of(dy), rows_of(dx), rows_of(dweights));
          },
          nb::arg(), shared, shared, shared, shared, shared, ReleaseGil());
}

}  // namespace
}  // namespace kt

NB_MODULE(_core, m) {
  nb::set_leak_warnings(false);  // a model that is still open at exit is no fault
  kt::bind_machine(m);
  kt::bind_weights(m);
  kt::bind_plan(m);
  kt::bind_handoff(m);
  kt::bind_training(m);
}
