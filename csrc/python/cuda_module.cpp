// The private extension module ktransformers._cuda. Its types are in ktransformers/_cuda.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "cuda/device.h"

namespace nb = nanobind;

template <class T>
using HostArray = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

NB_MODULE(_cuda, m) {
  m.def("runtime_version", kt::cuda::runtime_version);
  m.def(
      "multiply_q8_0",
      [](int device, const HostArray<const uint8_t>& weights, const HostArray<const float>& x,
         const HostArray<float>& y) {
        kt::cuda::multiply_q8_0(device, weights.data(), weights.size(), x.data(), x.size(), y.data(), y.size());
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert(), nb::call_guard<nb::gil_scoped_release>());
}
