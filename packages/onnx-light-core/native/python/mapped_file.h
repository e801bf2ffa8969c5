// A file in memory. Unlike Python's mmap, it holds no descriptor, and truncating the file kills nobody.
#pragma once

#ifndef _WIN32

#include <signal.h>
#include <sys/mman.h>

#include <atomic>
#include <mutex>

#include "gil.h"

namespace onnx_light::python {

// Reading a page that the file has lost raises SIGBUS. Our handler then puts zeros in place of the whole
// mapping and marks it, so the reader goes on and can be told afterwards.
// Only threads that are attached to Python call it, so none holds its lock while `os.fork` forks.
class MappedFile {
 public:
  MappedFile(int descriptor, size_t bytes) {
    void* start = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
    if (start == MAP_FAILED) {
      PyErr_SetFromErrno(PyExc_OSError);
      throw py::error_already_set();
    }
    const std::lock_guard<std::mutex> hold(mutex_);
    range_ = UnusedRange();
    range_->truncated = false;
    range_->bytes = bytes;
    range_->start = static_cast<char*>(start);
  }
  MappedFile(const MappedFile&) = delete;
  ~MappedFile() {
    const std::lock_guard<std::mutex> hold(mutex_);
    munmap(range_->start.exchange(nullptr), range_->bytes);
  }

  py::buffer_info Buffer() const {
    return {reinterpret_cast<const uint8_t*>(range_->start.load()), static_cast<py::ssize_t>(range_->bytes)};
  }

  bool truncated() const { return range_->truncated; }

  // Takes the pages out of this process's memory. They come back when they are read.
  void Evict() const { madvise(range_->start, range_->bytes, MADV_DONTNEED); }

  // Call it before each spell of reading, because others, such as faulthandler, replace the handler.
  static void CatchTruncation() {
    const std::lock_guard<std::mutex> hold(mutex_);
    struct sigaction ours = {}, replaced = {};
    ours.sa_sigaction = OnBusError;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &ours, &replaced);
    if (replaced.sa_sigaction != OnBusError) previous_action_ = replaced;
  }

 private:
  // A signal handler can take no lock, so the ranges form a list that only grows, and are used again.
  struct Range {
    std::atomic<char*> start{nullptr};
    std::atomic<size_t> bytes{0};
    std::atomic<bool> truncated{false};
    Range* next = nullptr;
  };

  static Range* UnusedRange() {
    for (Range* range = ranges_; range; range = range->next) {
      if (!range->start) return range;
    }
    Range* range = new Range;
    range->next = ranges_;
    ranges_ = range;
    return range;
  }

  static void OnBusError(int, siginfo_t* info, void*) {
    const char* address = static_cast<const char*>(info->si_addr);
    for (Range* range = ranges_; range && info->si_code > 0; range = range->next) {
      char* start = range->start;
      if (!start || address < start || address >= start + range->bytes) continue;
      range->truncated = true;
      constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
      if (mmap(start, range->bytes, PROT_READ, kZeros, -1, 0) != MAP_FAILED) return;
    }
    // The signal is not ours. It goes to the previous handler only once, since that one may hand it back.
    sigaction(SIGBUS, &previous_action_, nullptr);
    previous_action_ = {};
    if (info->si_code <= 0) raise(SIGBUS);  // A fault comes again by itself, but one that was sent does not.
  }

  static inline std::mutex mutex_;
  static inline std::atomic<Range*> ranges_{nullptr};
  static inline struct sigaction previous_action_ = {};
  Range* range_;
};

}  // namespace onnx_light::python

#endif
