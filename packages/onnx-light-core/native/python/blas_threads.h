// Holds the BLAS libraries behind NumPy to a session's threads while its Python code computes.
// `_plan/blas.py` finds the libraries and explains the rules.
// Only threads that are attached to Python call it, so none holds its lock while `os.fork` forks.
#pragma once

#include <algorithm>
#include <climits>
#include <mutex>
#include <vector>

#include "../runtime/floating_point.h"
#include "gil.h"

namespace onnx_light::python {

class BlasThreads {
 public:
  // A thread that may call BLAS, from Enter until Leave.
  struct User {
    uint64_t ticket;
    unsigned long thread;  // This is `threading.get_ident()`.
    int limit;
    std::vector<int> own_counts;  // This holds what the thread had set in each per-thread library.
  };

  static BlasThreads& Get() {
    static BlasThreads* const instance = new BlasThreads;
    return *instance;
  }

  // Takes the addresses of the library's `int get()` and `void set(int)`.
  void AddLibrary(uintptr_t get, uintptr_t set, bool per_thread) {
    const std::lock_guard<std::mutex> hold(mutex_);
    const Library library{reinterpret_cast<int (*)()>(get), reinterpret_cast<void (*)(int)>(set)};
    (per_thread ? per_thread_ : process_wide_).push_back(library);
  }

  // Returns the ticket that Leave takes.
  uint64_t Enter(int limit) {
    const std::lock_guard<std::mutex> hold(mutex_);
    // The library's own threads would not flush denormals.
    if (internal::FloatingPointMode::Current().flushes_denormals()) limit = 1;
    User user{++tickets_, PyThread_get_thread_ident(), limit, {}};
    for (const Library& library : per_thread_) {
      user.own_counts.push_back(library.get());
      library.set(std::min(limit, user.own_counts.back()));
    }
    users_.push_back(std::move(user));
    Update();
    return tickets_;
  }

  void Leave(uint64_t ticket) {
    const std::lock_guard<std::mutex> hold(mutex_);
    const auto user = std::find_if(users_.begin(), users_.end(),
                                   [&](const User& candidate) { return candidate.ticket == ticket; });
    if (user == users_.end()) return;
    for (size_t i = 0; i < user->own_counts.size(); ++i) per_thread_[i].set(user->own_counts[i]);
    users_.erase(user);
    Update();
  }

  std::vector<User> users() {
    const std::lock_guard<std::mutex> hold(mutex_);
    return users_;
  }

  // From here until EndFork, new calls of the users stay on their own thread.
  void BeginFork() {
    const std::lock_guard<std::mutex> hold(mutex_);
    ++forks_;
    Update();
  }

  void EndFork(bool in_child) {
    const std::lock_guard<std::mutex> hold(mutex_);
    forks_ = in_child ? 0 : std::max(0, forks_ - 1);
    if (in_child) {
      const auto absent = [](const User& user) { return user.thread != PyThread_get_thread_ident(); };
      users_.erase(std::remove_if(users_.begin(), users_.end(), absent), users_.end());
    }
    // OpenBLAS may start its threads again now, and they inherit this thread's mode.
    const internal::FloatingPointScope standard(internal::FloatingPointMode::Standard(false));
    Update();
  }

 private:
  struct Library {
    int (*get)();
    void (*set)(int);
    int own_count = 0;      // This is what the program has set.
    int applied_count = 0;  // This is what Update last left. Any other count is the program's doing.
  };

  // A process-wide library gets the tightest limit of all users.
  void Update() {
    int limit = INT_MAX;
    for (const User& user : users_) limit = std::min(limit, forks_ > 0 ? 1 : user.limit);
    for (Library& library : process_wide_) {
      const int count = library.get();
      if (count != library.applied_count) library.own_count = count;
      library.applied_count = std::min(library.own_count, limit);
      if (library.applied_count != count) library.set(library.applied_count);
    }
  }

  std::mutex mutex_;
  std::vector<Library> process_wide_, per_thread_;
  std::vector<User> users_;
  uint64_t tickets_ = 0;
  int forks_ = 0;
};

class BlasLimit {
 public:
  explicit BlasLimit(int threads) : ticket_(BlasThreads::Get().Enter(threads)) {}
  BlasLimit(const BlasLimit&) = delete;
  ~BlasLimit() { BlasThreads::Get().Leave(ticket_); }

 private:
  const uint64_t ticket_;
};

}  // namespace onnx_light::python
