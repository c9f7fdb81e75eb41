// Finds the module and the user's line that an operator is called from, by reading Python's frames.
//
// A hook on modules would make torch.compile recompile, and would turn off some of torch's fast paths. Reading
// frames changes nothing that torch can see. It runs no bytecode either, so it cannot swallow an interrupt.
// All of this but `running_frame` needs the GIL.
#pragma once

#include <Python.h>
#include <frameobject.h>

#include <c10/util/flat_hash_map.h>

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#ifdef Py_GIL_DISABLED
#error "this Python has no GIL"
#endif

constexpr int NONE = -1;

struct Release {
  void operator()(void *object) const { Py_DECREF(static_cast<PyObject *>(object)); }
};
using Owned = std::unique_ptr<PyObject, Release>;

// Identifies the frame that this thread is running, or gives null. Only this thread ever changes it.
inline const void *running_frame() {
  PyThreadState *state = PyGILState_GetThisThreadState();
  if (!state) return nullptr;
#if PY_VERSION_HEX >= 0x030D0000
  return state->current_frame;
#elif PY_VERSION_HEX >= 0x030B0000
  return state->cframe->current_frame;
#else
  return state->frame;
#endif
}

inline std::string text_of(PyObject *text) {
  Owned bytes(PyUnicode_Check(text) ? PyUnicode_EncodeFSDefault(text) : nullptr);
  return bytes ? PyBytes_AS_STRING(bytes.get()) : "";
}

// The modules that were seen, and those inside them. It keeps none alive, and knows their names once they are gone.
class Modules {
 public:
  struct Module {
    Owned reference;  // weak
    std::string type, name;
    int parent = NONE, calls = 0;
  };
  std::vector<Module> all;

  int find(PyObject *module) {
    auto known = by_address.find(module);
    if (known != by_address.end() && Owned(PyObject_CallNoArgs(all[known->second].reference.get())).get() == module)
      return known->second;
    Owned reference(PyWeakref_NewRef(module, nullptr));
    if (!reference) return NONE;
    int id = by_address[module] = all.size();
    all.push_back({std::move(reference), Py_TYPE(module)->tp_name});
    adopt_children(module, id);
    return id;
  }

 private:
  std::unordered_map<PyObject *, int> by_address;

  void adopt_children(PyObject *module, int id) {
    Owned attributes(PyObject_GenericGetDict(module, nullptr));
    PyObject *children = attributes ? PyDict_GetItemString(attributes.get(), "_modules") : nullptr, *name, *child;
    for (Py_ssize_t at = 0; children && PyDict_Next(children, &at, &name, &child);) {
      int found = child == Py_None ? NONE : find(child);
      if (found == NONE || all[found].parent != NONE || is_within(id, found)) continue;
      all[found].parent = id;
      all[found].name = text_of(name);
    }
  }

  bool is_within(int inner, int outer) const {
    while (inner != NONE && inner != outer) inner = all[inner].parent;
    return inner == outer;
  }
};

// What a piece of code is to us. Keep the first five in step with `Role` in native.py.
enum Role { USER, LIBRARY, OPTIMIZER, AUTOGRAD, INTERPRETER, MODULE_CALL, GENERATED };

// What the frames above an operator say. The numbers are indices into `modules.all` and `lines`.
struct Sight {
  int module = NONE, caller = NONE, generated = NONE;
  Role under = USER;  // the nearest OPTIMIZER or AUTOGRAD, unless a module is nearer
  bool is_interpreters = false;
  const void *frame = nullptr;
};

// Reads frames, and remembers what it has learnt of code and modules until the last watcher leaves.
class PythonStack {
 public:
  std::vector<std::pair<std::string, Role>> roles;  // by the start of a file's name; the first match holds
  Owned module_call;                                // the code of `Module.__call__`
  Modules modules;

  // Python finds an instruction's line by a scan, and Inductor's functions are very long. So that waits until
  // the lines are read, which each capture of a graph does too, and is then done once.
  struct Line {
    PyCodeObject *code;
    int instruction;
    mutable std::optional<int> found;

    int number() const {
      if (!found) found = PyCode_Addr2Line(code, instruction);
      return *found;
    }
  };
  std::vector<Line> lines;

  // Reads outwards from the running frame, and stops short of `until`, which an enclosing call has read.
  Sight look(const void *until) {
    Sight sight;
    std::vector<Owned> entered;  // modules whose calls have not been counted, innermost first
    Owned innermost;
    bool is_counted = false;
    PyFrameObject *first = PyEval_GetFrame();
    sight.frame = first;
    Py_XINCREF(first);
    for (Frame frame(first); frame && frame.get() != until; frame.reset(PyFrame_GetBack(frame.get()))) {
      Code &code = code_of(frame.get());
      bool is_top_level = code.is_top_level;  // The first branch calls Python, after which `code` may have moved.
      if (code.role == MODULE_CALL && !is_counted) {
        if (!innermost) innermost = self_of(frame.get());
        if (!(is_counted = was_seen(frame.get()))) entered.push_back(self_of(frame.get()));
      } else if (code.role == USER && sight.caller == NONE) {
        sight.caller = line_of(frame.get(), code);
      } else if (code.role == GENERATED && sight.caller == NONE && sight.generated == NONE) {
        sight.generated = line_of(frame.get(), code);
      } else if (code.role == INTERPRETER) {
        sight.is_interpreters = true;
      } else if ((code.role == OPTIMIZER || code.role == AUTOGRAD) && !innermost && sight.under == USER) {
        sight.under = code.role;
      }
      if (sight.caller != NONE && (is_counted || is_top_level)) break;
    }
    for (auto module = entered.rbegin(); module != entered.rend(); ++module)
      if (int id = *module ? modules.find(module->get()) : NONE; id != NONE) modules.all[id].calls++;
    if (innermost) sight.module = modules.find(innermost.get());
    return sight;
  }

 private:
  using Frame = std::unique_ptr<PyFrameObject, Release>;
  struct Code {
    Owned object;  // so that its address stays its own
    Role role;
    bool is_top_level;
    ska::flat_hash_map<int, int> lines;  // by instruction
  };
  ska::flat_hash_map<PyObject *, Code> codes;

  Code &code_of(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Owned object(reinterpret_cast<PyObject *>(code));
    if (auto known = codes.find(object.get()); known != codes.end()) return known->second;
    Role role = object == module_call ? MODULE_CALL : role_of(text_of(code->co_filename), frame);
    Code &entry = codes[object.get()];
    return entry = {std::move(object), role, text_of(code->co_name) == "<module>"};
  }

  Role role_of(const std::string &file, PyFrameObject *frame) const {
    for (const auto &[start, role] : roles)
      if (file.starts_with(start)) return role;
    Owned globals(PyObject_GetAttrString(reinterpret_cast<PyObject *>(frame), "f_globals"));
    PyObject *module = globals ? PyDict_GetItemString(globals.get(), "__name__") : nullptr;
    // Inductor names each module that it generates after its loader.
    bool is_generated = module && text_of(module).starts_with("torch._inductor.runtime.compile_tasks.");
    return is_generated ? GENERATED : USER;
  }

  int line_of(PyFrameObject *frame, Code &code) {
#if PY_VERSION_HEX >= 0x030B0000
    int instruction = PyFrame_GetLasti(frame);
#else
    int instruction = frame->f_lasti * sizeof(_Py_CODEUNIT);
#endif
    auto [entry, is_new] = code.lines.emplace(instruction, lines.size());
    if (is_new) lines.push_back({reinterpret_cast<PyCodeObject *>(code.object.get()), instruction});
    return entry->second;
  }

  static Owned self_of(PyFrameObject *frame) {
    static PyObject *self = PyUnicode_InternFromString("self");
#if PY_VERSION_HEX >= 0x030C0000
    return Owned(PyFrame_GetVar(frame, self));
#else  // This copies the frame's locals, which are only the arguments that it holds anyway.
    static PyObject *name = PyUnicode_InternFromString("f_locals");
    Owned locals(PyObject_GetAttr(reinterpret_cast<PyObject *>(frame), name));
    return Owned(locals ? PyObject_GetItem(locals.get(), self) : nullptr);
#endif
  }

  // Tells one call of a module from the next, whose frame often has the same address. The mark is a flag
  // that only keeps a debugger from stepping through the four lines of `Module.__call__`.
  static bool was_seen(PyFrameObject *frame) {
    static PyObject *mark = PyUnicode_InternFromString("f_trace_lines");
    PyObject *object = reinterpret_cast<PyObject *>(frame);
    if (Owned(PyObject_GetAttr(object, mark)).get() == Py_False) return true;
    PyObject_SetAttr(object, mark, Py_False);
    return false;
  }
};

// Takes the GIL for a look at the frames. No garbage is collected meanwhile, since that could run any code, and
// an exception that is on its way stays as it is.
class Undisturbed {
 public:
  Undisturbed() : gil(PyGILState_Ensure()), collects(PyGC_Disable()) { PyErr_Fetch(&type, &value, &traceback); }
  ~Undisturbed() {
    PyErr_Restore(type, value, traceback);
    if (collects) PyGC_Enable();
    PyGILState_Release(gil);
  }

 private:
  PyGILState_STATE gil;
  bool collects;
  PyObject *type, *value, *traceback;
};
