#include "bindings/arrays.hpp"

#include <unistd.h>

namespace knn {
namespace {

std::optional<Dtype> stored_dtype(const py::dtype& dtype) {
  if (dtype.byteorder() == '=' || dtype.byteorder() == '|' || dtype.byteorder() == '<') {
    switch (dtype.char_()) {
      case 'd':
        return Dtype::float64;
      case 'f':
        return Dtype::float32;
      case 'e':
        return Dtype::float16;
      case 'B':
        return Dtype::uint8;
      case 'b':
        return Dtype::int8;
    }
  }
  return std::nullopt;
}

void check_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

bool on_main_thread() {
  // Only a yes lasts: any thread that forks becomes the child's main thread.
  thread_local bool is_main = false;
  if (is_main) return true;
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<py::object> main_thread;
  const auto find = [] { return py::module_::import("threading").attr("main_thread"); };
  const py::object ident =
      main_thread.call_once_and_store_result(find).get_stored()().attr("ident");
  return is_main = ident.cast<unsigned long>() == PyThread_get_thread_ident();
}

}  // namespace

ReleasedGil::~ReleasedGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python is exiting and unwinds this thread. Newer versions park it instead, and so do we.
    for (;;) pause();
  }
}

void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

std::optional<Rows> rows_if_readable(const py::array& array) {
  const std::optional<Dtype> dtype = stored_dtype(array.dtype());
  if (!dtype || array.ndim() != 2 || array.shape(1) == 0) return std::nullopt;
  const auto count = size_t(array.shape(0)), columns = size_t(array.shape(1));
  const ptrdiff_t item = array.itemsize(), stride = count > 1 ? array.strides(0) : 0;
  const bool adjacent = columns == 1 || array.strides(1) == item;
  const bool aligned = (stride | intptr_t(array.data())) % item == 0;
  if (count > 0 && !(adjacent && aligned)) return std::nullopt;
  return Rows{static_cast<const uint8_t*>(array.data()), *dtype, count, columns, stride, false};
}

Rows rows_of(const py::array& array) {
  const std::optional<Rows> rows = rows_if_readable(array);
  require(rows.has_value(),
          "rows must be a 2-D array of native float64, float32, float16, uint8 or int8, aligned, "
          "with at least one column and their columns adjacent");
  return *rows;
}

Output output_of(py::array& array, size_t rows, size_t columns) {
  require(array.ndim() == 2 && size_t(array.shape(0)) == rows && size_t(array.shape(1)) == columns,
          "out has the wrong shape");
  if (columns == 0) return {nullptr, Dtype::float64, 0};
  const Rows view = rows_of(array);
  require(view.dtype == Dtype::float32 || view.dtype == Dtype::float64,
          "out must be float32 or float64");
  return {static_cast<uint8_t*>(array.mutable_data()), view.dtype, view.stride};
}

Parallelism parallelism_of(size_t threads) {
  require(threads >= 1 && threads <= 4096, "n_jobs must ask for 1 to 4096 threads");
  return {threads, on_main_thread() ? check_signals : nullptr};
}

}  // namespace knn
