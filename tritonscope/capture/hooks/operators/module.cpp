// The extension module that native.py builds and loads. Python holds the GIL in each of these functions.
#include "callback.h"

#include <pthread.h>

#include <optional>

namespace {

std::vector<at::CallbackHandle> handles;
const char NVTX = 0;  // Its address stands for every NVTX range, since those end in order.

template <typename Item>
PyObject *bytes_of(const Item *items, size_t count) {
  return PyBytes_FromStringAndSize(reinterpret_cast<const char *>(items), count * sizeof(Item));
}

// Makes a list of `convert(item)`. No garbage is collected meanwhile, since a finalizer could call an operator.
template <typename Items, typename Convert>
PyObject *list_of(const Items &items, Convert convert) {
  Undisturbed undisturbed;
  Owned list(PyList_New(0));
  for (auto &item : items) PyList_Append(list.get(), Owned(convert(item)).get());
  return list.release();
}

PyObject *stop(PyObject *, PyObject *) {
  for (at::CallbackHandle handle : std::exchange(handles, {})) at::removeCallback(handle);
  Py_RETURN_NONE;
}

PyObject *clear(PyObject *, PyObject *) {
  shared.stack = {};
  std::lock_guard guard(shared.lock);
  shared.generation++;
  shared.log = {};
  Py_RETURN_NONE;
}

PyObject *start(PyObject *, PyObject *args) {
  PyObject *module_call, *roles, *start;
  if (!PyArg_ParseTuple(args, "OO!", &module_call, &PyList_Type, &roles)) return nullptr;
  shared.is_forked = false;
  if (!handles.empty()) Py_RETURN_NONE;
  shared.stack.roles.clear();
  shared.stack.module_call.reset(Py_NewRef(module_call));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(roles); i++) {
    int role;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(roles, i), "Ui", &start, &role)) return nullptr;
    shared.stack.roles.emplace_back(text_of(start), Role(role));
  }
  using at::RecordScope;
  auto callback = [] { return at::RecordFunctionCallback(on_enter, on_leave); };
  handles = {at::addGlobalCallback(callback().needsInputs(true).needsOutputs(true).scopes({RecordScope::FUNCTION})),
             at::addGlobalCallback(callback().scopes({RecordScope::BACKWARD_FUNCTION, RecordScope::USER_SCOPE}))};
  Py_RETURN_NONE;
}

PyObject *set_hiding(PyObject *, PyObject *hiding) {
  shared.hiding.reset(hiding == Py_None ? nullptr : Py_NewRef(hiding));
  Py_RETURN_NONE;
}

PyObject *set_tagging(PyObject *, PyObject *args) {
  Tagging to;
  if (!PyArg_ParseTuple(args, "|KKii", &to.push, &to.pop, &to.launch_kind, &to.call_kind)) return nullptr;
  std::lock_guard guard(shared.lock);
  shared.tagging = to;
  Py_RETURN_NONE;
}

PyObject *set_capturing(PyObject *, PyObject *args) {
  Undisturbed undisturbed;
  Capturing to;
  if (!PyArg_ParseTuple(args, "|KKK", &to.capture_info, &to.graph_nodes, &to.stream)) return nullptr;
  std::lock_guard guard(shared.lock);
  bool is_whole = std::exchange(shared.capturing, to).nodes_to_walk >= 0;
  std::vector<int> claimed = std::exchange(shared.log.node_calls, {});
  return Py_BuildValue("Ni", bytes_of(claimed.data(), claimed.size()), is_whole);
}

PyObject *set_sampling_memory(PyObject *, PyObject *is_on) {
  shared.allocator = nullptr;
  if (is_on == Py_True)
    guarded([] { shared.allocator = dynamic_cast<c10::DeviceAllocator *>(c10::GetAllocator(c10::kCUDA)); });
  return list_of(shared.peak_bytes, [](auto &peak) {
    return PyLong_FromLongLong(const_cast<std::atomic<int64_t> &>(peak).exchange(0));
  });
}

// Makes a launch a call of its own, and gives that call's number. No interrupt can come between a push and its pop.
PyObject *as_a_call(uint64_t tag, PyObject *enqueue, PyObject *const *args = nullptr, size_t count = 0) {
  Tagging tagging = tag ? shared.tagging : Tagging{};
  guarded([&] { this_thread.enter(&tagging, nullptr); });
  int call = this_thread.innermost();
  if (tagging.push) tagging.push(tagging.launch_kind, tag);
  Owned result(PyObject_Vectorcall(enqueue, args, count, nullptr));
  std::optional<Undisturbed> keeps_the_exception;
  if (!result) keeps_the_exception.emplace();
  if (tagging.pop) tagging.pop(tagging.launch_kind, nullptr);
  guarded([&] { this_thread.leave(&tagging); });
  return result ? PyLong_FromLong(call) : nullptr;
}

// Stands in for `Timer.run`.
PyObject *run(PyObject *, PyObject *const *args, Py_ssize_t count) {
  enum { TAG, ENQUEUE = 3, GIVEN };
  if (count < GIVEN) return PyErr_Format(PyExc_TypeError, "run needs a tag, a symbol, a stream and a function");
  uint64_t tag = PyLong_AsUnsignedLongLong(args[TAG]);
  return PyErr_Occurred() ? nullptr : as_a_call(tag, args[ENQUEUE], args + GIVEN, count - GIVEN);
}

PyObject *run_untagged(PyObject *, PyObject *enqueue) { return as_a_call(0, enqueue); }

PyObject *push_range(PyObject *, PyObject *name) {
  std::string text = text_of(name);
  PyErr_Clear();
  std::lock_guard guard(shared.lock);
  shared.log.open_range(at::RecordFunction::currentThreadId(), &NVTX, text);
  Py_RETURN_NONE;
}

PyObject *pop_range(PyObject *, PyObject *) {
  std::lock_guard guard(shared.lock);
  shared.log.close_range(at::RecordFunction::currentThreadId(), &NVTX);
  Py_RETURN_NONE;
}

PyObject *calls(PyObject *, PyObject *) {
  Undisturbed undisturbed;
  std::lock_guard guard(shared.lock);
  const CallLog &log = shared.log;
  return Py_BuildValue("KNn", shared.generation.load(), bytes_of(log.calls.data(), log.calls.size()), log.missed);
}

PyObject *description(PyObject *, PyObject *index) {
  size_t at = PyLong_AsSize_t(index);
  std::unique_lock guard(shared.lock);
  if (at >= shared.log.descriptions.size()) return PyErr_Format(PyExc_IndexError, "no such description");
  auto [words, floats, outputs] = shared.log.descriptions[at];
  guard.unlock();
  return Py_BuildValue("NNN", bytes_of(words->data(), words->size()), bytes_of(outputs.data(), outputs.size()),
                       bytes_of(floats.data(), floats.size()));
}

PyObject *names(PyObject *, PyObject *) {
  auto text = [](const std::string &each) { return PyUnicode_DecodeFSDefault(each.c_str()); };
  auto module = [&](const Modules::Module &each) {
    return Py_BuildValue("ONNii", each.reference.get(), text(each.type), text(each.name), each.parent, each.calls);
  };
  auto line = [](const PythonStack::Line &each) { return Py_BuildValue("Oi", each.code->co_filename, each.number()); };
  std::unique_lock guard(shared.lock);
  std::vector<std::string> ranges = shared.log.range_names;
  guard.unlock();
  return Py_BuildValue("NNN", list_of(shared.stack.modules.all, module), list_of(shared.stack.lines, line),
                       list_of(ranges, text));
}

PyObject *dtype_name(PyObject *, PyObject *code) {
  return PyUnicode_FromString(std::string(c10::getDtypeNames(c10::ScalarType(PyLong_AsLong(code))).first).c_str());
}

PyObject *device_name(PyObject *, PyObject *code) {
  return PyUnicode_FromString(c10::DeviceTypeName(c10::DeviceType(PyLong_AsLong(code)), true).c_str());
}

// A child must not inherit a lock from a thread that it does not have. torch takes one of its own when a thread
// first sees that the callbacks have changed, so this thread looks now.
void before_fork() {
  at::getStepCallbacks(at::RecordScope::FUNCTION);
  shared.lock.lock();
}

void after_fork_in_child() {
  shared.is_forked = true;
  shared.lock.unlock();
}

PyMethodDef methods[] = {
    {"start", start, METH_VARARGS},
    {"stop", stop, METH_NOARGS},
    {"clear", clear, METH_NOARGS},
    {"set_hiding", set_hiding, METH_O},
    {"set_tagging", set_tagging, METH_VARARGS},
    {"set_capturing", set_capturing, METH_VARARGS},
    {"set_sampling_memory", set_sampling_memory, METH_O},
    {"run", reinterpret_cast<PyCFunction>(run), METH_FASTCALL},
    {"run_untagged", run_untagged, METH_O},
    {"push_range", push_range, METH_O},
    {"pop_range", pop_range, METH_NOARGS},
    {"calls", calls, METH_NOARGS},
    {"description", description, METH_O},
    {"names", names, METH_NOARGS},
    {"dtype_name", dtype_name, METH_O},
    {"device_name", device_name, METH_O},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "operator_watcher", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit_operator_watcher() {
  pthread_atfork(before_fork, [] { shared.lock.unlock(); }, after_fork_in_child);
  return PyModule_Create(&definition);
}
