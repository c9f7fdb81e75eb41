// Finds the row that a launch shares with earlier ones, without making an object of Python's.
#pragma once

#include "key.h"

#include <c10/util/flat_hash_map.h>

#include <vector>

// A launch's row, and what the timer is told of it.
struct Row {
  Owned launch, tag, symbol;

  // It has no symbol if `launch` is null, or anything fails.
  static Row of(Owned launch) {
    Owned tag = attribute(launch, NAME("tag"));
    Owned symbol = tag ? attribute(attribute(launch, NAME("call")), NAME("symbol")) : nullptr;
    return {std::move(launch), std::move(tag), std::move(symbol)};
  }

  // Another thread can move a table's own while this one waits in the driver.
  Row copy() const { return {shared(launch.get()), shared(tag.get()), shared(symbol.get())}; }
};

// The shared rows of one profile. Of two keys with one hash only the first is here, and Python finds the other.
class SharedRows {
 public:
  const Row *find(const Key &key) const {
    auto found = by_hash.find(key.hash());
    return found != by_hash.end() && key.all_words().equals(found->second.words) ? &found->second.row : nullptr;
  }

  void add(const Key &key, const Row &row) { by_hash.emplace(key.hash(), Entry{key.all_words().vec(), row.copy()}); }

  static PyObject *new_capsule(PyObject *, PyObject *) {
    return PyCapsule_New(new SharedRows, nullptr, [](PyObject *capsule) { delete &in(capsule); });
  }

  static SharedRows &in(PyObject *capsule) { return *static_cast<SharedRows *>(PyCapsule_GetPointer(capsule, nullptr)); }

 private:
  struct Entry {
    std::vector<int64_t> words;
    Row row;
  };
  ska::flat_hash_map<uint64_t, Entry> by_hash;
};
