// The extension module that native.py builds and loads. It keeps no state.
//
// Each function here stands in for one in Python, which it names. It is bound to a tuple of what it needs, and
// native.py has those tuples' fields in the same order.
#include "keeper.h"
#include "key.h"

namespace {

struct Recipe {
  PyObject *values, *pointers, *declares;
};

// Stands in for the listener of `GpuRecorder`.
struct Listener {
  PyObject *thread, *timing, *hidden_tag, *states, *places, *sites, *observe, *new_row, *seen, *failed;
  PyObject *plain_types, *declared_names, *keep_failure;

  struct Launch {
    PyObject *kernel, *grid, *stream, *metadata, *args, *enqueue;
  };

  PyObject *listen(const Launch &launch) const {
    Owned hidden = attribute(shared(thread), NAME("hidden"));
    if (!hidden) return nullptr;
    if (PyObject_IsTrue(hidden.get())) return call(launch.enqueue).release();
    Owned row = find_row(launch, hidden.get());
    if (row && enqueue(launch, row) && call(seen, row.get())) Py_RETURN_NONE;
    Raised raised;
    call(failed, row ? row.get() : Py_None);
    return nullptr;
  }

 private:
  Owned find_row(const Launch &launch, PyObject *hidden) const {
    Owned key = key_of(launch, hidden);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return nullptr;
    PyErr_Clear();
    Owned site = shared(key ? PyDict_GetItemWithError(sites, key.get()) : nullptr);
    if (!site)
      return call(observe, launch.kernel, launch.grid, launch.stream, launch.metadata, launch.args,
                  key ? key.get() : Py_None);
    Owned row = attribute(site, NAME("shared"));
    return row.get() == Py_None ? call(new_row, site.get(), launch.args, launch.stream) : std::move(row);
  }

  bool enqueue(const Launch &launch, const Owned &row) const {
    Owned tag = attribute(row, NAME("tag"));
    Owned symbol = tag ? attribute(attribute(row, NAME("call")), NAME("symbol")) : nullptr;
    Owned run = symbol ? attribute(timer(), NAME("run")) : nullptr;
    return run && call(run.get(), tag.get(), symbol.get(), launch.stream, launch.enqueue);
  }

  Owned timer() const { return attribute(shared(timing), NAME("timer")); }

  Owned key_of(const Launch &launch, PyObject *hidden) const {
    Owned held = attribute(shared(PyDict_GetItemWithError(states, launch.kernel)), NAME("recipe"));
    if (!held || held.get() == Py_None) return nullptr;
    const Recipe &recipe = fields_of<Recipe>(held.get());
    Key key;
    key.add_identity(launch.kernel);
    // The user's function comes first, as it does in Python, since it could change a tensor.
    if (recipe.declares == Py_True && !add_declaration(key, launch.metadata, hidden)) return nullptr;
    bool is_plain = key.add_caller(places) && add_arguments(key, recipe, launch);
    return is_plain ? key.bytes() : nullptr;
  }

  bool add_arguments(Key &key, const Recipe &recipe, const Launch &launch) const {
    Owned args(PySequence_Tuple(launch.args));
    auto each_of = [&](PyObject *positions, auto add) {
      for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(positions); i++) {
        PyObject *argument = PyTuple_GetItem(args.get(), PyLong_AsSsize_t(PyTuple_GET_ITEM(positions, i)));
        if (!argument || !add(argument)) return false;
      }
      return true;
    };
    for (int axis = 0; axis < 3; axis++)
      if (!key.add_value(PyTuple_GET_ITEM(launch.grid, axis))) return false;
    return args && each_of(recipe.values, [&](PyObject *each) { return key.add_value(each); }) &&
           each_of(recipe.pointers, [&](PyObject *each) { return key.add_tensor(each, plain_types); });
  }

  bool add_declaration(Key &key, PyObject *metadata, PyObject *hidden) const {
    Owned values = metadata == Py_None ? nullptr : read_hidden(metadata, hidden);
    if (!values || !PyDict_CheckExact(values.get())) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(declared_names); i++) {
      PyObject *value = PyDict_GetItem(values.get(), PyTuple_GET_ITEM(declared_names, i));
      if (!key.add_value(value ? value : Py_None)) return false;
    }
    return true;
  }

  // Stands in for `read_metadata` within `Hidden`. Triton keeps the result, so Python can have it with no second call.
  Owned read_hidden(PyObject *metadata, PyObject *hidden) const {
    Owned tagging = timer(), push = attribute(tagging, NAME("push"));
    Owned pop = push ? attribute(tagging, NAME("pop")) : nullptr;
    if (!pop || PyList_Append(hidden, hidden_tag)) return nullptr;
    auto unhide = [&] { return !PySequence_DelItem(hidden, -1) && call(pop.get()); };
    Owned values(call(push.get(), hidden_tag) ? PyObject_CallMethodNoArgs(metadata, NAME("get")) : nullptr);
    if (values) return unhide() ? std::move(values) : nullptr;
    Raised raised;
    if (unhide()) call(keep_failure, metadata, raised.exception());
    return nullptr;
  }
};

// Stands in for the `__call__` that `intercept_launches` gives to a launcher.
struct Launcher {
  PyObject *in_python, *original, *kernels, *listener_for;
  enum { LAUNCHER, GRID, STREAM = 4, METADATA = 7, ARGUMENTS = 10 };

  PyObject *launch(Arguments args, Py_ssize_t count) const {
    Owned kernel = shared(is_plain(args, count) ? PyDict_GetItem(kernels, args[LAUNCHER]) : nullptr);
    if (!kernel || kernel.get() == Py_None) return PyObject_Vectorcall(in_python, args, count, nullptr);
    Owned listener = call(listener_for, args[STREAM]);
    if (!listener) return nullptr;
    if (listener.get() == Py_None) return PyObject_Vectorcall(original, args, count, nullptr);

    Owned enqueue = call_for_later(original, args, args + count);
    Owned grid = tuple_of(args + GRID, args + STREAM), rest = tuple_of(args + ARGUMENTS, args + count);
    if (!enqueue || !grid || !rest) return nullptr;
    return call(listener.get(), kernel.get(), grid.get(), args[STREAM], args[METADATA], rest.get(), enqueue.get())
        .release();
  }

 private:
  // While Dynamo looks at every frame, only the Python function can keep it away from those that it calls.
  static bool is_plain(Arguments args, Py_ssize_t count) {
    if (count < ARGUMENTS || _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault)
      return false;
    return std::all_of(args + GRID, args + STREAM, [](PyObject *size) {
      int overflow;
      return PyLong_CheckExact(size) && PyLong_AsLongLongAndOverflow(size, &overflow) > 0;
    });
  }
};

// Stands in for the methods by which `intercept_launches` learns the kernel of each launcher.
struct Noting {
  PyObject *original, *kernels;

  PyObject *note(Arguments args, Py_ssize_t count) const {
    Owned result(PyObject_Vectorcall(original, args, count, nullptr));
    Owned launcher = attribute(shared(result ? args[0] : nullptr), NAME("_run"));
    return launcher && !PyDict_SetItem(kernels, launcher.get(), args[0]) ? result.release() : nullptr;
  }

  // The property `run` only gives `_run`, once there is one.
  PyObject *launcher_of(PyObject *kernel) const {
    Owned launcher = attribute(shared(kernel), NAME("_run"));
    if (!launcher || launcher.get() == Py_None) return launcher ? note(&kernel, 1) : nullptr;
    return PyDict_SetItem(kernels, launcher.get(), kernel) ? nullptr : launcher.release();
  }
};

// Stands in for the `push` or the `pop` of a timer, which would call CUPTI through `ctypes`.
struct Tagger {
  PyObject *function, *kind;

  PyObject *tag(uint64_t tag) const {
    reinterpret_cast<int (*)(int, uint64_t)>(PyLong_AsVoidPtr(function))(PyLong_AsLong(kind), tag);
    Py_RETURN_NONE;
  }
};

PyObject *listen(PyObject *fields, Arguments args, Py_ssize_t count) {
  if (count != 6 || !PyTuple_Check(args[1]) || PyTuple_GET_SIZE(args[1]) != 3)
    return PyErr_Format(PyExc_TypeError, "a listener takes six arguments, and the second is a grid");
  return fields_of<Listener>(fields).listen({args[0], args[1], args[2], args[3], args[4], args[5]});
}

PyObject *launch(PyObject *fields, Arguments args, Py_ssize_t count) {
  return fields_of<Launcher>(fields).launch(args, count);
}

PyObject *note(PyObject *fields, Arguments args, Py_ssize_t count) { return fields_of<Noting>(fields).note(args, count); }

PyObject *get_launcher(PyObject *fields, Arguments args, Py_ssize_t count) {
  if (count != 1) return PyErr_Format(PyExc_TypeError, "a getter takes a kernel");
  return fields_of<Noting>(fields).launcher_of(args[0]);
}

// A pop is given no tag, and passes a null pointer in its place.
PyObject *tag(PyObject *fields, Arguments args, Py_ssize_t count) {
  uint64_t tag = count ? PyLong_AsUnsignedLongLong(args[0]) : 0;
  return PyErr_Occurred() ? nullptr : fields_of<Tagger>(fields).tag(tag);
}

PyObject *keep(PyObject *fields, Arguments args, Py_ssize_t count) {
  if (count != 3) return PyErr_Format(PyExc_TypeError, "a keeper takes a row, arguments and a stream");
  Owned arguments(PySequence_Tuple(args[1]));
  return arguments ? fields_of<Keeper>(fields).keep(args[0], arguments.get(), args[2]) : nullptr;
}

// Gives `function` with `fields` as its first argument.
template <typename Fields, auto function>
PyObject *bound(PyObject *, PyObject *fields) {
  static PyMethodDef definition = {"stand_in", reinterpret_cast<PyCFunction>(function), METH_FASTCALL};
  constexpr Py_ssize_t count = sizeof(Fields) / sizeof(PyObject *);
  if (!PyTuple_Check(fields) || PyTuple_GET_SIZE(fields) != count)
    return PyErr_Format(PyExc_TypeError, "the fields must be a tuple of %zd", count);
  return PyCFunction_New(&definition, fields);
}

template <typename Fields, auto function>
PyObject *bound_method(PyObject *module, PyObject *fields) {
  Owned unbound(bound<Fields, function>(module, fields));
  return unbound ? PyInstanceMethod_New(unbound.get()) : nullptr;
}

PyMethodDef methods[] = {{"listener", bound<Listener, listen>, METH_O},
                         {"keeper", bound<Keeper, keep>, METH_O},
                         {"launcher_method", bound_method<Launcher, launch>, METH_O},
                         {"noting_method", bound_method<Noting, note>, METH_O},
                         {"noting_getter", bound<Noting, get_launcher>, METH_O},
                         {"tagger", bound<Tagger, tag>, METH_O},
                         {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launch_path", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit_launch_path() { return PyModule_Create(&definition); }
