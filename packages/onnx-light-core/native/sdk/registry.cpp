#include "registry.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "../kernels/builtins.h"
#include "../runtime/prepared.h"

namespace onnx_light::internal {
namespace {

using namespace core::runtime;

// Lends its factory to a KernelEntry, whose own cannot capture anything.
struct FactoryKernel : OlKernel {
  FactoryKernel(const char* library_name, std::string domain_name, std::string op_name, KernelFn function)
      : owned_domain(std::move(domain_name)),
        owned_op_type(std::move(op_name)),
        factory(std::move(function)),
        entry(library_name, "portable", owned_op_type.c_str(), &Make) {
    static_cast<OlKernel&>(*this) = *entry.Domain(owned_domain.c_str()).get();
    prepare = [](const OlApi* api, const OlKernel* kernel, const OlNode* node, void** state) {
      preparing = static_cast<const FactoryKernel*>(kernel);
      return preparing->entry.get()->prepare(api, kernel, node, state);
    };
  }

  static KernelBase* Make(const KernelContext& context) {
    std::unique_ptr<KernelBase> made = preparing->factory(context);
    Require(made != nullptr, "the factory returned no kernel; throw Declined to pass a node on");
    return made.release();
  }

  static inline thread_local const FactoryKernel* preparing = nullptr;
  std::string owned_domain, owned_op_type;
  KernelFn factory;
  KernelEntry entry;
};

// The registry is never destroyed, so that sessions may run during exit.
struct Registry {
  static Registry& Get() {
    static Registry* const registry = new Registry;
    return *registry;
  }

  void Add(const OlKernelList& list, bool builtin) {
    const std::lock_guard<std::mutex> hold(mutex);
    if (list.count == 0) return;
    const Library library{builtin, list.kernels[0]->library, &list};
    if (std::find(libraries.begin(), libraries.end(), library) != libraries.end()) return;
    libraries.push_back(library);
    std::stable_sort(libraries.begin(), libraries.end(), [](const Library& a, const Library& b) {
      return std::tie(a.builtin, a.name) < std::tie(b.builtin, b.name);
    });
    ordered = nullptr;
  }

  struct Library {
    bool builtin;
    std::string name;
    const OlKernelList* list;
    bool operator==(const Library& other) const { return list == other.list; }
  };

  std::mutex mutex;
  std::map<std::tuple<std::string, std::string, Device>, KernelRef> overrides;
  std::vector<Library> libraries;
  std::shared_ptr<const std::vector<KernelRef>> ordered;  // This is null when it is out of date.
};

}  // namespace

KernelRef KernelFromFactory(const char* library, const std::string& domain, const std::string& op_type,
                            Device device, KernelFn factory) {
  auto kernel = std::make_shared<FactoryKernel>(library, domain, op_type, std::move(factory));
  kernel->device = static_cast<int32_t>(device);
  return kernel;
}

std::shared_ptr<const std::vector<KernelRef>> RegisteredKernels() {
  Registry& registry = Registry::Get();
  const std::lock_guard<std::mutex> hold(registry.mutex);
  if (registry.ordered) return registry.ordered;
  auto kernels = std::make_shared<std::vector<KernelRef>>();
  for (const auto& entry : registry.overrides) kernels->push_back(entry.second);
  for (const Registry::Library& library : registry.libraries) {
    for (size_t i = 0; i < library.list->count; ++i) {
      kernels->emplace_back(KernelRef(), library.list->kernels[i]);  // The library owns it.
    }
  }
  return registry.ordered = kernels;
}

}  // namespace onnx_light::internal

namespace onnx_light::core::runtime {

void RegisterKernelFn(const std::string& domain, const std::string& op_type, Device device,
                      KernelFn factory) {
  Require(!op_type.empty() && factory != nullptr, "a kernel needs an operator name and a factory");
  const std::string canonical = internal::CanonicalDomain(domain);
  auto kernel = internal::KernelFromFactory("registered", canonical, op_type, device, std::move(factory));
  internal::Registry& registry = internal::Registry::Get();
  const std::lock_guard<std::mutex> hold(registry.mutex);
  registry.overrides[{canonical, op_type, device}].swap(kernel);  // The old one is freed outside the lock.
  registry.ordered = nullptr;
}

void RegisterKernelList(const OlKernelList& list) {
  try {
    internal::CheckAbi(list);
  } catch (const Error& error) {
    Fail("cannot use the kernel list: ", error.what());
  }
  internal::Registry::Get().Add(list, /*builtin=*/false);
}

std::vector<std::string> RegisteredKernelNames() {
  std::vector<std::string> names;
  const auto kernels = internal::RegisteredKernels();
  for (const internal::KernelRef& kernel : *kernels) names.push_back(KernelName(*kernel));
  return names;
}

}  // namespace onnx_light::core::runtime

void onnx_light::onnx_kernels::RegisterKernelFunctions() {
  internal::Registry::Get().Add(*kernels::Builtins().get(), /*builtin=*/true);
}
