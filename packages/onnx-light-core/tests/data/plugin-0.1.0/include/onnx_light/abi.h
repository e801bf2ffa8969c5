/* The binary interface between the runtime and native kernels.
 *
 * Every struct starts with its size and only ever grows at the end, so a plugin keeps working with later
 * runtimes of the same OL_ABI_VERSION. Arrays of structs are arrays of pointers for the same reason.
 * No exception, C++ type or allocation to be freed by the other side crosses this boundary. */
#ifndef ONNX_LIGHT_ABI_H_
#define ONNX_LIGHT_ABI_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OL_ABI_VERSION 1
#define OL_MAX_RANK 32
#define OL_API_CAPSULE "onnx_light._native.api"
#define OL_KERNELS_CAPSULE "onnx_light.kernels"

/* OL_DECLINED and OL_FAILED come with a message given to OlApi.set_error. */
enum { OL_OK = 0, OL_DECLINED = 1, OL_FAILED = 2 };
enum { OL_DEVICE_UNDEFINED = -2, OL_DEVICE_CPU = -1 };
/* ONNX's numbers. A single value is a list of one. */
enum { OL_ATTRIBUTE_FLOATS = 6, OL_ATTRIBUTE_INTS = 7, OL_ATTRIBUTE_STRINGS = 8, OL_ATTRIBUTE_TENSOR = 4 };
/* Without this flag the runtime hands a kernel dense copies of strided inputs. */
enum { OL_KERNEL_STRIDED_INPUTS = 1 };

/* Only the runtime makes tensors. Types narrower than a byte take one byte an element. */
typedef struct OlTensor {
  size_t struct_size;
  int32_t dtype; /* ONNX's number */
  int32_t rank;
  int64_t size; /* elements */
  const int64_t* shape;
  const int64_t* strides; /* in elements; NULL when dense and row-major */
  void* data;
} OlTensor;

typedef struct OlAttribute {
  size_t struct_size;
  const char* name;
  int32_t type; /* 0 for kinds that have no native form, such as graphs */
  size_t count;
  const int64_t* ints;
  const float* floats;
  const char* const* strings;
  const OlTensor* tensor;
} OlAttribute;

/* What is known of a value before the model runs. Shapes are hints: check the real ones. */
typedef struct OlValueInfo {
  size_t struct_size;
  int32_t dtype;        /* 0 when unknown or not a tensor */
  int32_t rank;         /* -1 when unknown */
  const int64_t* shape; /* -1 for an unknown dimension */
  int32_t is_constant;
  const OlTensor* constant; /* set for constants of up to 16 KiB; `pack` sees them all */
} OlValueInfo;

/* Valid during `prepare` only. Omitted inputs and outputs are NULL. */
typedef struct OlNode {
  size_t struct_size;
  const char* domain; /* "" for ai.onnx */
  const char* op_type;
  int32_t opset;
  size_t num_inputs;
  const OlValueInfo* const* inputs;
  size_t num_outputs;
  const OlValueInfo* const* outputs;
  size_t num_attributes;
  const OlAttribute* const* attributes;
  const int64_t* tuning; /* one value for each declared parameter, within its range; NULL for the defaults */
} OlNode;

/* One use of a kernel. Omitted and released inputs are NULL. */
typedef struct OlCall {
  size_t struct_size;
  size_t num_inputs;
  const OlTensor* const* inputs;
  size_t num_outputs;
  int32_t threads;
} OlCall;

typedef struct OlParameter {
  size_t struct_size;
  const char* name;
  int64_t default_value, minimum, maximum;
  size_t num_candidates;
  const int64_t* candidates;
} OlParameter;

typedef struct OlTuning {
  size_t struct_size;
  int32_t abi; /* from 1; raise it when the parameters change meaning */
  size_t num_parameters;
  const OlParameter* const* parameters;
  /* What to calibrate on, as JSON: [{"inputs": [[64, 256], [256, 256]], "constants": [1], "attributes": {}}]
   */
  const char* workloads;
  /* NULL, or the "domain:Op" of the kernel in this library whose tuned values this one reads. */
  const char* shared_with;
} OlTuning;

typedef void (*OlTask)(void* data, int64_t task, int32_t thread);

/* Functions that return a pointer return NULL on failure and leave a message for `last_error`. */
typedef struct OlApi {
  size_t struct_size;
  uint32_t abi_version;

  void (*set_error)(const char* message); /* for this thread; copied */
  const char* (*last_error)(void);
  size_t (*element_size)(int32_t dtype); /* 0 for types that have no native form */

  const OlTensor* (*tensor_create)(int32_t dtype, int32_t rank, const int64_t* shape);
  void (*tensor_retain)(const OlTensor* tensor);
  void (*tensor_release)(const OlTensor* tensor);

  /* Whether anything reads this output. Setting one that is not wanted is harmless. */
  int (*output_wanted)(OlCall* call, size_t index);
  /* A dense, uninitialised output. With `reuse` >= 0 it takes that input's memory if the size is the same
   * and nothing else can read it any more. */
  const OlTensor* (*output)(OlCall* call, size_t index, int32_t dtype, int32_t rank, const int64_t* shape,
                            int32_t reuse);
  /* An output that shares a dense tensor's memory from element `offset` on. `strides` may be NULL. */
  const OlTensor* (*output_view)(OlCall* call, size_t index, const OlTensor* base, int32_t rank,
                                 const int64_t* shape, const int64_t* strides, int64_t offset);
  /* Whether an input is state that the runtime owns, such as a key-value cache, and so may be grown. */
  int (*input_is_state)(OlCall* call, size_t input);
  /* An output, usually strided, that starts with such an input and has `extra` uninitialised entries more
   * along `axis`. Its cost is proportional to `extra`, amortised. */
  const OlTensor* (*output_grown)(OlCall* call, size_t index, size_t input, int32_t axis, int64_t extra);

  /* Uninitialised, 64-byte aligned, gone when the kernel returns. Not to be called from a task. */
  void* (*scratch)(OlCall* call, size_t bytes);
  /* Runs tasks 0 to count - 1 and returns when all are done. `thread` is below call->threads and no two
   * tasks run with the same one at once. Each thread starts on its own run of neighbouring tasks. */
  void (*parallel_for)(OlCall* call, int64_t count, OlTask task, void* data);

  /* During `pack` only: zeroed, 64-byte aligned memory that lives as long as the kernel. */
  void* (*keep)(OlCall* call, size_t bytes);
  /* During `pack` only: this constant will not be read again, so the runtime may free it. */
  void (*release_input)(OlCall* call, size_t input);
} OlApi;

typedef struct OlKernel {
  size_t struct_size;
  const char* library;
  const char* implementation;
  const char* domain; /* "" for ai.onnx */
  const char* op_type;
  int32_t device;
  int32_t since, until; /* opsets, inclusive; until 0 has no end */
  uint32_t flags;
  uint64_t dtypes; /* bit n allows ONNX type n as the first input; 0 allows every native type */
  const OlTuning* tuning;
  void* user;
  /* Accepts or declines a node. It may be asked about nodes that never run, so it should be cheap. */
  int (*prepare)(const OlApi* api, const struct OlKernel* kernel, const OlNode* node, void** state);
  /* Optional; once, before the first run. The call's inputs are the node's constants. */
  int (*pack)(void* state, OlCall* call);
  /* May be called from several threads at once. */
  int (*run)(const void* state, OlCall* call);
  void (*release)(void* state);
} OlKernel;

/* What a plugin hands over. Its first three fields are the same in every ABI version. */
typedef struct OlKernelList {
  size_t struct_size;
  uint32_t abi_version;
  uint32_t api_size; /* sizeof(OlApi) as the plugin saw it */
  size_t count;
  const OlKernel* const* kernels;
} OlKernelList;

/* For programs that link the runtime. NULL if it speaks another ABI version. */
const OlApi* OlGetApi(uint32_t abi_version);

#ifdef __cplusplus
}
#endif
#endif /* ONNX_LIGHT_ABI_H_ */
