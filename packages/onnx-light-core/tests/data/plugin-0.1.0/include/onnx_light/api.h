// How the header-only C++ classes reach the runtime and report errors.
#pragma once

#include <onnx_light/abi.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#define ONNX_LIGHT_NAMESPACE onnx_light

namespace onnx_light::core::runtime {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Thrown by a kernel's constructor to pass the node on to the next kernel.
class Declined : public Error {
 public:
  using Error::Error;
};

namespace detail {

inline const OlApi* api = nullptr;  // one copy in each plugin

inline void Append(std::string& text, const char* part) { text += part; }
inline void Append(std::string& text, const std::string& part) { text += part; }
template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
void Append(std::string& text, T part) {
  text += std::to_string(part);
}
template <class T, class = decltype(std::declval<const T&>().ToString())>
void Append(std::string& text, const T& part) {
  text += part.ToString();
}

template <class... Parts>
[[noreturn]] void Throw(const Parts&... parts) {
  std::string text;
  (Append(text, parts), ...);
  throw Error(text);
}

// String literals of every length share one instantiation.
template <class T>
const T& Decay(const T& part) {
  return part;
}
inline const char* Decay(const char* part) { return part; }

}  // namespace detail

// Throws an Error whose message joins the parts: text, numbers and shapes.
template <class... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  detail::Throw(detail::Decay(parts)...);
}

template <class... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) Fail(parts...);
}

inline void DeclineUnless(bool condition, const char* reason) {
  if (!condition) throw Declined(reason);
}

inline const OlApi& Api() {
#ifdef ONNX_LIGHT_LINKED
  static const OlApi* const api = OlGetApi(OL_ABI_VERSION);
#else
  const OlApi* const api = detail::api;
#endif
  if (!api) Fail("no onnx-light runtime of ABI version ", OL_ABI_VERSION, " is loaded");
  return *api;
}

// Turns the C interface's NULL into an Error.
template <class T>
T* Checked(T* result) {
  if (!result) Fail(Api().last_error());
  return result;
}

}  // namespace onnx_light::core::runtime
