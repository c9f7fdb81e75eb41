// Holds, calls and reads Python's objects.
#pragma once

#include <Python.h>

#include <c10/util/ArrayRef.h>

#include <memory>

#ifdef Py_GIL_DISABLED
#error "this Python has no GIL"
#endif

struct Release {
  void operator()(void *object) const { Py_DECREF(static_cast<PyObject *>(object)); }
};
using Owned = std::unique_ptr<PyObject, Release>;

// Gives a Python string that is made once, for the place where it stands.
#define NAME(text) ([] { static PyObject *name = PyUnicode_InternFromString(text); return name; }())

using Arguments = PyObject *const *;
using Objects = c10::ArrayRef<PyObject *>;

template <typename Fields>
const Fields &fields_of(PyObject *tuple) {
  return *reinterpret_cast<const Fields *>(PySequence_Fast_ITEMS(tuple));
}

template <typename... Each>
Owned call(PyObject *function, Each... objects) {
  PyObject *args[] = {objects..., nullptr};
  return Owned(PyObject_Vectorcall(function, args, sizeof...(objects), nullptr));
}

// An attribute of nothing is nothing, so that one check serves a chain of them.
inline Owned attribute(const Owned &object, PyObject *name) {
  return Owned(object ? PyObject_GetAttr(object.get(), name) : nullptr);
}

inline Owned shared(PyObject *object) { return Owned(Py_XNewRef(object)); }

inline Objects items_of(PyObject *tuple) { return {PySequence_Fast_ITEMS(tuple), size_t(PyTuple_GET_SIZE(tuple))}; }

inline Owned tuple_of(Objects items) {
  Owned tuple(PyTuple_New(items.size()));
  for (size_t i = 0; tuple && i < items.size(); i++) PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(items[i]));
  return tuple;
}

inline Owned call_with(PyObject *function, Objects args) {
  return Owned(PyObject_Vectorcall(function, args.data(), args.size(), nullptr));
}

// Takes the exception that is on its way, so that Python can be called, and puts it back unless that fails too.
class Raised {
  PyObject *type, *value, *traceback;

 public:
  Raised() {
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
  }
  ~Raised() {
    if (PyErr_Occurred())
      for (PyObject *each : {type, value, traceback}) Py_XDECREF(each);
    else
      PyErr_Restore(type, value, traceback);
  }
  PyObject *exception() const { return value; }
};
