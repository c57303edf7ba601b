// From Python's objects to the engine's plain views. Python gives users the friendly errors; these
// checks make sure that no argument can make the engine read or write out of bounds.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <utility>

#include "search/matrix.hpp"

namespace knn {

namespace py = pybind11;

// Converted or copied as needed.
template <class T>
using Dense = py::array_t<T, py::array::c_style | py::array::forcecast |
                                 py::detail::npy_api::NPY_ARRAY_ALIGNED_>;

// Like py::gil_scoped_release, which aborts the process if Python exits during a daemon's call.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* state_;
};

// Throws ValueError(message) unless `condition` holds.
void require(bool condition, const char* message);

// A 2-D array of a stored type, aligned, with at least one column and its columns adjacent.
std::optional<Rows> rows_if_readable(const py::array& array);

// The same, or ValueError.
Rows rows_of(const py::array& array);

// A writable float32 or float64 matrix of the given shape.
Output output_of(py::array& array, size_t rows, size_t columns);

// An uninitialised matrix and its values. pybind11's constructors would allocate the shape too.
template <class T>
std::pair<py::array, T*> new_matrix(size_t rows, size_t columns) {
  const auto& numpy = py::detail::npy_api::get();
  const Py_intptr_t shape[] = {Py_intptr_t(rows), Py_intptr_t(columns)};
  auto matrix = py::reinterpret_steal<py::array>(
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, py::dtype::of<T>().release().ptr(), 2, shape,
                                  nullptr, nullptr, 0, nullptr));
  if (!matrix) throw py::error_already_set();
  auto* values = static_cast<T*>(matrix.mutable_data());
  return {std::move(matrix), values};
}

// Ctrl-C is checked for only on the main thread, where Python delivers it. Call with the GIL held.
Parallelism parallelism_of(size_t threads);

}  // namespace knn
