// Holds, calls and reads Python's objects.
#pragma once

#include <Python.h>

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

template <typename Fields>
const Fields &fields_of(PyObject *tuple) {
  return *reinterpret_cast<const Fields *>(PySequence_Fast_ITEMS(tuple));
}

template <typename... Objects>
Owned call(PyObject *function, Objects... objects) {
  PyObject *args[] = {objects..., nullptr};
  return Owned(PyObject_Vectorcall(function, args, sizeof...(objects), nullptr));
}

// An attribute of nothing is nothing, so that one check serves a chain of them.
inline Owned attribute(const Owned &object, PyObject *name) {
  return Owned(object ? PyObject_GetAttr(object.get(), name) : nullptr);
}

inline Owned shared(PyObject *object) { return Owned(Py_XNewRef(object)); }

inline Owned tuple_of(Arguments first, Arguments last) {
  Owned tuple(PyTuple_New(last - first));
  for (Arguments each = first; tuple && each < last; each++) PyTuple_SET_ITEM(tuple.get(), each - first, Py_NewRef(*each));
  return tuple;
}

// Does what `functools.partial` does, for a call that takes no more arguments, in a fraction of its time.
inline Owned call_for_later(PyObject *function, Arguments first, Arguments last) {
  static PyMethodDef definition = {"later", [](PyObject *whole, PyObject *) {
    Arguments items = PySequence_Fast_ITEMS(whole);
    return PyObject_Vectorcall(items[0], items + 1, PyTuple_GET_SIZE(whole) - 1, nullptr);
  }, METH_NOARGS};
  Owned whole(PyTuple_New(1 + last - first));
  if (!whole) return nullptr;
  for (Py_ssize_t i = 0; i <= last - first; i++) PyTuple_SET_ITEM(whole.get(), i, Py_NewRef(i ? first[i - 1] : function));
  return Owned(PyCFunction_New(&definition, whole.get()));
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
