// Keeps the bytes that decide the counts of a repeated launch.
#pragma once

#include "key.h"

// Stands in for `KeptGroup.keep` within `Hidden`. It gives False where Python has to see the launch after all.
struct Keeper {
  PyObject *timing, *hidden_tag, *copy, *kept_for, *new_kept, *take, *size, *sources, *scalars, *granule, *page;
  PyObject *plain_types;

  PyObject *keep(PyObject *launch, PyObject *args, PyObject *stream) const {
    Spans spans;
    if (!find_spans(args, spans)) return refusal();
    Owned values = scalar_values(args), address = values ? call(take, size) : nullptr;
    if (!address || address.get() == Py_None) return refusal();
    Owned targets = place(spans, PyLong_AsLongLong(address.get()));
    if (!targets || !copy_hidden(spans, stream)) return refusal();
    Owned kept = call(new_kept, targets.get(), values.get());
    if (!kept || PyDict_SetItem(kept_for, launch, kept.get())) return nullptr;
    Py_RETURN_TRUE;
  }

 private:
  struct Span {
    int64_t start, size, before, target;
  };
  using Spans = c10::SmallVector<Span, 8>;
  using Copy = int (*)(int64_t target, int64_t source, size_t size, void *stream);

  static PyObject *refusal() { return PyErr_Occurred() ? nullptr : Py_NewRef(Py_False); }

  // Each of `sources` and of `scalars` is a pair, which starts with the position of an argument.
  static PyObject *argument_for(PyObject *pair, PyObject *args) {
    return PyTuple_GetItem(args, PyLong_AsSsize_t(PyTuple_GET_ITEM(pair, 0)));
  }

  bool find_spans(PyObject *args, Spans &spans) const {
    for (PyObject *source : items_of(sources)) {
      PyObject *tensor = argument_for(source, args);
      const c10::TensorImpl *layout = tensor ? layout_of(tensor, plain_types) : nullptr;
      if (!layout || !layout->has_storage()) return false;
      int64_t start = reinterpret_cast<intptr_t>(layout->unsafe_storage().data());
      if (start % PyLong_AsLongLong(granule)) return false;
      int64_t before = start % PyLong_AsLongLong(page) ? SECTOR_BYTES : 0;
      spans.push_back({start, PyLong_AsLongLong(PyTuple_GET_ITEM(source, 1)), before});
    }
    return true;
  }

  Owned scalar_values(PyObject *args) const {
    Owned values(PyTuple_New(PyTuple_GET_SIZE(scalars)));
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(scalars); i++) {
      PyObject *scalar = PyTuple_GET_ITEM(scalars, i), *given = argument_for(scalar, args);
      Owned value = given ? call(PyTuple_GET_ITEM(scalar, 1), given) : nullptr;
      if (!value) return nullptr;
      PyTuple_SET_ITEM(values.get(), i, value.release());
    }
    return values;
  }

  // Gives each span its place on the shelf, from `stop` onwards, and gives those places as ranges.
  static Owned place(Spans &spans, long long stop) {
    Owned targets(PyTuple_New(spans.size()));
    for (size_t i = 0; targets && i < spans.size(); i++) {
      stop += SECTOR_BYTES + spans[i].size;
      long long first = spans[i].target = stop - spans[i].size - spans[i].before;
      Owned from(PyLong_FromLongLong(first)), to(PyLong_FromLongLong(stop));
      Owned range = from && to ? call(reinterpret_cast<PyObject *>(&PyRange_Type), from.get(), to.get()) : nullptr;
      if (!range) return nullptr;
      PyTuple_SET_ITEM(targets.get(), i, range.release());
    }
    return targets;
  }

  bool copy_hidden(const Spans &spans, PyObject *stream) const {
    auto enqueue = reinterpret_cast<Copy>(PyLong_AsVoidPtr(copy));
    void *handle = PyLong_AsVoidPtr(stream);
    Owned timer = attribute(shared(PyErr_Occurred() ? nullptr : timing), NAME("timer"));
    Owned push = attribute(timer, NAME("push")), pop = push ? attribute(timer, NAME("pop")) : nullptr;
    if (!pop || !call(push.get(), hidden_tag)) return false;
    bool all_taken = true;
    Py_BEGIN_ALLOW_THREADS  // The driver waits here if the stream's queue is full.
    for (const Span &span : spans)
      all_taken = all_taken && !enqueue(span.target, span.start - span.before, span.before + span.size, handle);
    Py_END_ALLOW_THREADS
    return call(pop.get()) && all_taken;
  }
};
