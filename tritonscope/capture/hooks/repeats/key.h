// Makes the key under which a launch finds its site.
//
// Launches with equal keys here must have equal keys in launch_key.py, the same caller and the same declaration.
// The reverse need not hold: Python finds the site of each new key, and of whatever has none. So each step here
// gives up, by returning false, at anything that is not plain.
#pragma once

#include "objects.h"

#include <frameobject.h>

#include <c10/core/TensorImpl.h>
#include <c10/util/SmallVector.h>

#include <bit>
#include <cstring>

constexpr int64_t SECTOR_BYTES = 32;

// Gives torch's own description of a tensor of one of these types, and nothing for any other object. The
// build is told where Python's object holds it.
inline const c10::TensorImpl *layout_of(PyObject *tensor, PyObject *plain_types) {
  if (PySequence_Contains(plain_types, reinterpret_cast<PyObject *>(Py_TYPE(tensor))) != 1) return nullptr;
  return reinterpret_cast<const c10::TensorImpl *const *>(tensor)[TENSOR_IMPL_WORD];
}

class Key {
 public:
  void add_identity(const void *object) { words.push_back(reinterpret_cast<intptr_t>(object)); }

  bool add_value(PyObject *value) {
    add_identity(Py_TYPE(value));
    if (PyLong_CheckExact(value) || PyBool_Check(value)) {
      int overflow;
      words.push_back(PyLong_AsLongLongAndOverflow(value, &overflow));
      return !overflow;
    }
    if (PyFloat_CheckExact(value)) return words.push_back(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(value))), true;
    return PyUnicode_CheckExact(value) ? add_text(value) : value == Py_None;
  }

  // Adds how a tensor lies in its storage, and how that lies against sectors and the storages before it.
  bool add_tensor(PyObject *tensor, PyObject *plain_types) {
    const c10::TensorImpl *layout = layout_of(tensor, plain_types);
    if (!layout) return false;
    try {
      const c10::Storage &storage = layout->storage();
      words.append({layout->dim(), layout->storage_offset(), int64_t(layout->dtype().toScalarType()),
                    int64_t(layout->device().type()), layout->device().index()});
      for (c10::IntArrayRef numbers : {layout->sizes(), layout->strides()}) words.append(numbers.begin(), numbers.end());
      add_storage(reinterpret_cast<intptr_t>(storage.data()), storage.nbytes());
      return true;
    } catch (const std::exception &) {  // A sparse or a nested tensor has no such layout.
      return false;
    }
  }

  // Adds the instruction that `Callers.nearest` would find. `places` is its table, of the code that it has met.
  bool add_caller(PyObject *places) {
    PyFrameObject *first = PyEval_GetFrame();
    Py_XINCREF(first);
    for (std::unique_ptr<PyFrameObject, Release> frame(first); frame; frame.reset(PyFrame_GetBack(frame.get()))) {
      Owned code(reinterpret_cast<PyObject *>(PyFrame_GetCode(frame.get()))), id(PyLong_FromVoidPtr(code.get()));
      PyObject *lines = id ? PyDict_GetItemWithError(places, id.get()) : nullptr;
      if (!lines) return false;
      if (lines == Py_None) continue;
      add_identity(code.get());
#if PY_VERSION_HEX >= 0x030B0000
      words.push_back(PyFrame_GetLasti(frame.get()));
#else
      words.push_back(frame->f_lasti);
#endif
      return true;
    }
    return false;
  }

  c10::IntArrayRef all_words() const { return words; }

  uint64_t hash() const {
    uint64_t hash = 0;
    for (int64_t word : words) hash = (std::rotl(hash, 5) ^ word) * 0x9E3779B97F4A7C15;
    return hash;
  }

  Owned bytes() const {
    return Owned(PyBytes_FromStringAndSize(reinterpret_cast<const char *>(words.data()), words.size_in_bytes()));
  }

 private:
  static constexpr int64_t NO_MORE_OVERLAPS = -1;
  struct Span {
    int64_t first, stop;
  };
  c10::SmallVector<int64_t, 256> words;
  c10::SmallVector<Span, 32> spans;

  bool add_text(PyObject *text) {
    Py_ssize_t size;
    const char *characters = PyUnicode_AsUTF8AndSize(text, &size);
    if (!characters) return false;
    words.push_back(size);
    size_t at = words.size();
    words.append(size / sizeof(int64_t) + 1, 0);
    std::memcpy(&words[at], characters, size);
    return true;
  }

  void add_storage(int64_t start, int64_t size) {
    Span span = {start - start % SECTOR_BYTES, start + size};
    words.append({start - span.first, size});
    for (int64_t earlier = 0; earlier < int64_t(spans.size()); earlier++)
      if (span.first < spans[earlier].stop && spans[earlier].first < span.stop)
        words.append({earlier, span.first - spans[earlier].first});
    words.push_back(NO_MORE_OVERLAPS);
    spans.push_back(span);
  }
};
