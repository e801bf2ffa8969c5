// Describes KernelBase classes to the runtime.
#pragma once

#include <onnx_core/runtime/kernels/kernel_base.h>

#include <new>

namespace onnx_light::core::runtime {

// An integer that a kernel reads with KernelContext::Tuned.
struct Parameter {
  const char* name;
  int64_t default_value, minimum, maximum;
  std::vector<int64_t> candidates;  // the values that calibration tries
};

// One kernel's registration. Strings are not copied: pass literals.
class KernelEntry {
 public:
  using Factory = KernelBase* (*)(const KernelContext&);

  KernelEntry(const char* library, const char* implementation, const char* op_type, Factory factory)
      : factory_(factory) {
    kernel_.struct_size = sizeof(OlKernel);
    kernel_.library = library;
    kernel_.implementation = implementation;
    kernel_.domain = "";
    kernel_.op_type = op_type;
    kernel_.device = OL_DEVICE_CPU;
    kernel_.since = 1;
    kernel_.user = this;
    kernel_.prepare = &Prepare;
    kernel_.pack = [](void* state, OlCall* call) {
      return Guarded([&] {
        KernelCall wrapped(call);
        static_cast<KernelBase*>(state)->Pack(wrapped);
      });
    };
    kernel_.run = [](const void* state, OlCall* call) {
      return Guarded([&] {
        KernelCall wrapped(call);
        static_cast<const KernelBase*>(state)->Run(wrapped);
      });
    };
    kernel_.release = [](void* state) { delete static_cast<KernelBase*>(state); };
  }
  KernelEntry(const KernelEntry&) = delete;

  KernelEntry& Domain(const char* domain) {
    kernel_.domain = domain;
    return *this;
  }
  // Inclusive; 0 has no end.
  KernelEntry& Opsets(int since, int until = 0) {
    kernel_.since = since;
    kernel_.until = until;
    return *this;
  }
  // Of the first input.
  KernelEntry& Dtypes(std::initializer_list<DataType> dtypes) {
    for (const DataType dtype : dtypes) kernel_.dtypes |= uint64_t{1} << dtype;
    return *this;
  }
  KernelEntry& StridedInputs() {
    kernel_.flags |= OL_KERNEL_STRIDED_INPUTS;
    return *this;
  }
  // See OlTuning for `workloads` and `abi`.
  KernelEntry& Tunable(const std::vector<Parameter>& parameters, const char* workloads, int abi = 1) {
    parameters_ = parameters;
    described_.assign(parameters_.size(), {});
    pointers_.clear();
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const Parameter& p = parameters_[i];
      described_[i] = {sizeof(OlParameter), p.name,    p.default_value,
                       p.minimum,           p.maximum, p.candidates.size(),
                       p.candidates.data()};
      pointers_.push_back(&described_[i]);
    }
    tuning_ = {sizeof(OlTuning), abi, pointers_.size(), pointers_.data(), workloads, nullptr};
    kernel_.tuning = &tuning_;
    return *this;
  }
  // Reads the parameters of another kernel of this library, and whatever was tuned for it.
  KernelEntry& TunedLike(const KernelEntry& other) {
    owner_ =
        std::string(*other.kernel_.domain ? other.kernel_.domain : "ai.onnx") + ":" + other.kernel_.op_type;
    tuning_ = other.tuning_;
    tuning_.shared_with = owner_.c_str();
    kernel_.tuning = &tuning_;
    return *this;
  }

  const OlKernel* get() const { return &kernel_; }

 private:
  template <class Action>
  static int Guarded(const Action& action) {
    try {
      action();
      return OL_OK;
    } catch (const Declined& reason) {
      Api().set_error(reason.what());
      return OL_DECLINED;
    } catch (const std::bad_alloc&) {
      Api().set_error("out of memory");
    } catch (const std::exception& error) {
      Api().set_error(error.what());
    } catch (...) {
      Api().set_error("the kernel threw an exception of an unknown type");
    }
    return OL_FAILED;
  }

  static int Prepare(const OlApi* api, const OlKernel* kernel, const OlNode* node, void** state) {
    if (!detail::api) detail::api = api;
    return Guarded([&] {
      const KernelContext context(*kernel, *node);
      KernelBase* made = static_cast<const KernelEntry*>(kernel->user)->factory_(context);
      if (const char* unread = context.UnreadAttribute()) {
        delete made;
        throw Declined(std::string("it does not know attribute '") + unread + "'");
      }
      *state = made;
    });
  }

  OlKernel kernel_{};
  Factory factory_;
  OlTuning tuning_{};
  std::vector<Parameter> parameters_;
  std::vector<OlParameter> described_;
  std::vector<const OlParameter*> pointers_;
  std::string owner_;
};

// A library's kernels. Of two for the same operator, the one added first is asked first.
// It must outlive every session: make it with `new` or keep it in a static.
class KernelList {
 public:
  explicit KernelList(const char* library, const char* implementation = "portable")
      : library_(library), implementation_(implementation) {}
  KernelList(const KernelList&) = delete;
  ~KernelList() {
    for (const OlKernel* kernel : kernels_) delete static_cast<KernelEntry*>(kernel->user);
  }

  template <class Kernel>
  KernelEntry& Add(const char* op_type) {
    return Add(op_type, [](const KernelContext& context) -> KernelBase* { return new Kernel(context); });
  }
  KernelEntry& Add(const char* op_type, KernelEntry::Factory factory) {
    auto* entry = new KernelEntry(library_, implementation_, op_type, factory);
    kernels_.push_back(entry->get());
    list_.count = kernels_.size();
    list_.kernels = kernels_.data();
    return *entry;
  }

  const OlKernelList* get() const { return &list_; }

 private:
  const char* library_;
  const char* implementation_;
  std::vector<const OlKernel*> kernels_;
  OlKernelList list_{sizeof(OlKernelList), OL_ABI_VERSION, sizeof(OlApi), 0, nullptr};
};

}  // namespace onnx_light::core::runtime
