// The extension module that native.py builds and loads.
//
// Each function here stands in for one in Python, which it names. It is bound to a tuple of what it needs, and
// native.py has those tuples' fields in the same order.
#include "keeper.h"
#include "rows.h"

namespace {

struct Recipe {
  PyObject *values, *pointers, *declares;
};

// Stands in for the listener of `GpuRecorder`.
struct Listener {
  PyObject *thread, *timing, *hidden_tag, *states, *places, *sites, *observe, *new_row, *seen, *failed;
  PyObject *shared_rows, *plain_types, *declared_names, *keep_failure;

  struct Launch {
    PyObject *kernel, *stream, *metadata, *enqueue;
    Objects grid, args, given;  // `enqueue` is called with what is `given`.
  };

  PyObject *listen(const Launch &launch) const {
    Owned hidden = attribute(shared(thread), NAME("hidden"));
    if (!hidden) return nullptr;
    if (PyObject_IsTrue(hidden.get())) return call_with(launch.enqueue, launch.given).release();
    Row row = find_row(launch, hidden.get());
    if (row.symbol && enqueue(launch, row) && call(seen, row.launch.get())) Py_RETURN_NONE;
    Raised raised;
    call(failed, row.launch ? row.launch.get() : Py_None);
    return nullptr;
  }

 private:
  Row find_row(const Launch &launch, PyObject *hidden) const {
    Key key;
    if (!make_key(key, launch, hidden)) {
      if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return {};
      PyErr_Clear();
      return Row::of(show_to_python(launch, Py_None));
    }
    SharedRows &known = SharedRows::in(shared_rows);
    if (const Row *row = known.find(key)) return row->copy();

    Owned bytes = key.bytes(), site = shared(bytes ? PyDict_GetItemWithError(sites, bytes.get()) : nullptr);
    if (!site) return Row::of(bytes ? show_to_python(launch, bytes.get()) : nullptr);
    if (Owned of_site = attribute(site, NAME("shared")); of_site.get() != Py_None) {
      Row row = Row::of(std::move(of_site));
      if (row.symbol) known.add(key, row);
      return row;
    }
    Owned args = tuple_of(launch.args);
    return Row::of(args ? call(new_row, site.get(), args.get(), launch.stream) : nullptr);
  }

  Owned show_to_python(const Launch &launch, PyObject *key) const {
    Owned grid = tuple_of(launch.grid), args = grid ? tuple_of(launch.args) : nullptr;
    return args ? call(observe, launch.kernel, grid.get(), launch.stream, launch.metadata, args.get(), key) : nullptr;
  }

  bool enqueue(const Launch &launch, const Row &row) const {
    Owned run = attribute(timer(), NAME("run"));
    c10::SmallVector<PyObject *, 64> args = {row.tag.get(), row.symbol.get(), launch.stream, launch.enqueue};
    args.append(launch.given.begin(), launch.given.end());
    return run && call_with(run.get(), args);
  }

  Owned timer() const { return attribute(shared(timing), NAME("timer")); }

  bool make_key(Key &key, const Launch &launch, PyObject *hidden) const {
    Owned held = attribute(shared(PyDict_GetItemWithError(states, launch.kernel)), NAME("recipe"));
    if (!held || held.get() == Py_None) return false;
    const Recipe &recipe = fields_of<Recipe>(held.get());
    key.add_identity(launch.kernel);
    // The user's function comes first, as it does in Python, since it could change a tensor.
    if (recipe.declares == Py_True && !add_declaration(key, launch.metadata, hidden)) return false;
    return key.add_caller(places) && add_arguments(key, recipe, launch);
  }

  bool add_arguments(Key &key, const Recipe &recipe, const Launch &launch) const {
    auto each_of = [&](PyObject *positions, auto add) {
      for (PyObject *position : items_of(positions))
        if (size_t at = PyLong_AsSize_t(position); at >= launch.args.size() || !add(launch.args[at])) return false;
      return true;
    };
    for (PyObject *size : launch.grid)
      if (!key.add_value(size)) return false;
    return each_of(recipe.values, [&](PyObject *each) { return key.add_value(each); }) &&
           each_of(recipe.pointers, [&](PyObject *each) { return key.add_tensor(each, plain_types); });
  }

  bool add_declaration(Key &key, PyObject *metadata, PyObject *hidden) const {
    Owned values = metadata == Py_None ? nullptr : read_hidden(metadata, hidden);
    if (!values || !PyDict_CheckExact(values.get())) return false;
    for (PyObject *name : items_of(declared_names)) {
      PyObject *value = PyDict_GetItem(values.get(), name);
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

PyObject *listen(PyObject *fields, Arguments args, Py_ssize_t count) {
  if (count != 6 || !PyTuple_Check(args[1]))
    return PyErr_Format(PyExc_TypeError, "a listener takes six arguments, and the second is a grid");
  Owned arguments(PySequence_Tuple(args[4]));
  if (!arguments) return nullptr;
  return fields_of<Listener>(fields).listen(
      {args[0], args[2], args[3], args[5], items_of(args[1]), items_of(arguments.get())});
}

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
    if (!is_native(listener.get())) return PyObject_Vectorcall(in_python, args, count, nullptr);
    Objects grid(args + GRID, args + STREAM), rest(args + ARGUMENTS, args + count), all(args, args + count);
    return fields_of<Listener>(PyCFunction_GET_SELF(listener.get()))
        .listen({kernel.get(), args[STREAM], args[METADATA], original, grid, rest, all});
  }

 private:
  static bool is_native(PyObject *listener) {
    return PyCFunction_Check(listener) && PyCFunction_GET_FUNCTION(listener) == reinterpret_cast<PyCFunction>(listen);
  }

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
                         {"shared_rows", SharedRows::new_capsule, METH_NOARGS},
                         {"keeper", bound<Keeper, keep>, METH_O},
                         {"launcher_method", bound_method<Launcher, launch>, METH_O},
                         {"noting_method", bound_method<Noting, note>, METH_O},
                         {"noting_getter", bound<Noting, get_launcher>, METH_O},
                         {"tagger", bound<Tagger, tag>, METH_O},
                         {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launch_path", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit_launch_path() { return PyModule_Create(&definition); }
