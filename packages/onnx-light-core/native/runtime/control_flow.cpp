#include "control_flow.h"

#include <onnx_light/with_type.h>

#include <algorithm>

namespace onnx_light::internal {
namespace {

using namespace core::runtime;

Shape ShapeOf(const Value& value) { return Shape(value.shape, value.shape + value.rank); }

ValueRef Input(const Call& call, size_t index) {
  Require(index < call.num_inputs && call.input(index), "input ", index, " is missing");
  return ValueRef(Retain(call.input(index)));
}

template <class T>
T Single(const Value& value, const char* what) {
  Require(!value.opaque() && value.size == 1, what, " must be a tensor with one element");
  Require(value.dtype == DataTypeOf<T>(), what, " has ONNX element type ", value.dtype);
  return *static_cast<const Stored<T>*>(value.data);
}

template <class T>
ValueRef Scalar(const Call& call, T number) {
  ValueRef value = NewTensor(call.pool, DataTypeOf<T>(), 0, nullptr);
  *static_cast<T*>(value->data) = number;
  return value;
}

// Returns the inputs for a body, with its captures in place and its own inputs still empty.
std::vector<ValueRef> Arguments(const Call& call, const Body& body) {
  std::vector<ValueRef> arguments(body.inputs);
  for (const size_t position : body.captured) arguments.push_back(Input(call, position));
  return arguments;
}

void RequireCount(size_t found, size_t expected, const char* what) {
  Require(found == expected, "the subgraph has ", found, " ", what, ", and the node needs ", expected);
}

void RequireOutputs(size_t given, size_t needed) {
  Require(given >= needed, "the subgraph gives ", given, " results, and the node has ", needed, " outputs");
}

// The items of one scan output. They grow in one buffer of the pool, where the memory limit sees them.
class Stack {
 public:
  Stack(const ScanOutput& described, int64_t expected) : described_(described), expected_(expected) {}

  void Append(const Call& call, ValueRef item) {
    Require(!item->opaque(), "a scan output must be a tensor");
    if (item->strides) item = DenseCopy(call.pool, *item);
    if (count_ == 0) item_shape_ = ShapeOf(*item);
    Require(item->dtype == described_.dtype, "a scan output has ONNX element type ", item->dtype);
    Require(ShapeOf(*item) == item_shape_, "a scan output was ", item_shape_, ", and is ", ShapeOf(*item),
            " in iteration ", count_);
    const size_t bytes = item->bytes();
    if (!rows_ || count_ == rows_->shape[0]) {
      const Shape shape = StackedShape(0, std::max(expected_, count_ + count_ / 2 + 1));
      ValueRef larger = NewTensor(call.pool, item->dtype, shape.size(), shape.begin());
      if (rows_) std::memcpy(larger->data, rows_->data, count_ * bytes);
      rows_ = std::move(larger);
    }
    if (bytes) std::memcpy(static_cast<char*>(rows_->data) + count_ * bytes, item->data, bytes);
    ++count_;
  }

  ValueRef Result(const Call& call) {
    if (count_ == 0) item_shape_ = described_.shape;
    const bool has_rank = count_ > 0 || described_.knows_rank;
    const int axis = has_rank ? NormalizeAxis(described_.axis, item_shape_.size() + 1) : 0;
    const Shape shape = StackedShape(axis, count_);
    if (shape.Product() == 0) return NewTensor(call.pool, described_.dtype, shape.size(), shape.begin());
    if (axis == 0 && !described_.backward) {
      return NewView(*rows_, described_.dtype, shape.size(), shape.begin(), nullptr, 0);
    }
    ValueRef result = NewTensor(call.pool, described_.dtype, shape.size(), shape.begin());
    const int64_t runs = item_shape_.Product(0, axis);
    const size_t bytes = item_shape_.Product(axis, item_shape_.size()) * ElementSize(described_.dtype);
    const char* from = static_cast<const char*>(rows_->data);
    for (int64_t item = 0; item < count_; ++item) {
      const int64_t place = described_.backward ? count_ - 1 - item : item;
      for (int64_t run = 0; run < runs; ++run, from += bytes) {
        std::memcpy(static_cast<char*>(result->data) + (run * count_ + place) * bytes, from, bytes);
      }
    }
    return result;
  }

 private:
  Shape StackedShape(int axis, int64_t count) const {
    Shape shape = item_shape_.Slice(0, axis);
    shape.push_back(count);
    shape.append(item_shape_.begin() + axis, item_shape_.end());
    return shape;
  }

  const ScanOutput& described_;
  int64_t expected_, count_ = 0;
  Shape item_shape_;
  ValueRef rows_;
};

// What Loop and Scan share: values that go from one trip to the next, and stacks of the other results.
class Trips {
 public:
  // The carried values are the step's inputs, and the body's, from `first_input` on. They are the body's
  // results from `first_result` on.
  Trips(Call& call, const Body& body, const std::vector<ScanOutput>& scanned, size_t first_input,
        size_t first_result, int64_t expected_trips)
      : arguments(Arguments(call, body)),
        call_(call),
        body_(body),
        first_input_(first_input),
        first_result_(first_result),
        carried_(body.outputs - first_result - scanned.size()) {
    for (size_t i = first_input; i < first_input + carried_; ++i) arguments[i] = Input(call, i);
    stacks_.reserve(scanned.size());
    for (const ScanOutput& described : scanned) stacks_.emplace_back(described, expected_trips);
  }

  // Returns the body's results, of which only those before the carried ones are still set.
  std::vector<ValueRef> Next() {
    std::vector<ValueRef> results = body_.run(arguments);
    ValueRef* result = results.data() + first_result_;
    for (size_t i = 0; i < carried_; ++i) arguments[first_input_ + i] = std::move(*result++);
    for (Stack& stack : stacks_) stack.Append(call_, std::move(*result++));
    return results;
  }

  void SetOutputs() {
    for (size_t i = 0; i < call_.num_outputs; ++i) {
      call_.outputs[i] = i < carried_ ? arguments[first_input_ + i] : stacks_[i - carried_].Result(call_);
    }
  }

  std::vector<ValueRef> arguments;

 private:
  Call& call_;
  const Body& body_;
  size_t first_input_, first_result_, carried_;
  std::vector<Stack> stacks_;
};

struct If {
  // A state's cache passes through to the branch as it is, so that it can still grow in place.
  static constexpr uint32_t kFlags = OL_KERNEL_STRIDED_INPUTS;

  void Run(Call& call) const {
    const Body& branch = Single<bool>(*Input(call, 0), "the condition") ? then_branch : else_branch;
    std::vector<ValueRef> results = branch.run(Arguments(call, branch));
    std::move(results.begin(), results.begin() + call.num_outputs, call.outputs);
  }

  Body then_branch, else_branch;
};

struct Loop {
  static constexpr uint32_t kFlags = 0;

  void Run(Call& call) const {
    const Value *count = inputs > 0 ? call.input(0) : nullptr, *first = inputs > 1 ? call.input(1) : nullptr;
    const int64_t limit = count ? Single<int64_t>(*count, "the trip count") : INT64_MAX;
    Trips trips(call, body, scanned, /*first_input=*/2, /*first_result=*/1, /*expected_trips=*/0);
    trips.arguments[1] = Scalar(call, true);
    // The specification ignores the body's condition when the node has none. onnxruntime and every exporter
    // go by it all the same.
    ValueRef condition = first ? Input(call, 1) : trips.arguments[1];
    for (int64_t trip = 0; trip < limit && Single<bool>(*condition, "the condition"); ++trip) {
      trips.arguments[0] = Scalar(call, trip);
      condition = std::move(trips.Next()[0]);
    }
    trips.SetOutputs();
  }

  size_t inputs;
  Body body;
  std::vector<ScanOutput> scanned;
};

struct Scan {
  static constexpr uint32_t kFlags = 0;

  void Run(Call& call) const {
    const size_t states = body.inputs - sequences.size();
    const int64_t length = Length(call, states, sequences[0]);
    for (size_t i = 1; i < sequences.size(); ++i) {
      const int64_t other = Length(call, states + i, sequences[i]);
      Require(other == length, "the scan inputs have different lengths: ", length, " and ", other);
    }
    Trips trips(call, body, scanned, /*first_input=*/0, /*first_result=*/0, length);
    for (int64_t trip = 0; trip < length; ++trip) {
      for (size_t i = 0; i < sequences.size(); ++i) {
        const int64_t index = sequences[i].backward ? length - 1 - trip : trip;
        trips.arguments[states + i] = Item(call, *call.input(states + i), sequences[i].axis, index);
      }
      trips.Next();
    }
    trips.SetOutputs();
  }

  static int64_t Length(const Call& call, size_t input, const ScanAxis& along) {
    const ValueRef sequence = Input(call, input);
    Require(!sequence->opaque(), "a scan input must be a tensor");
    return sequence->shape[NormalizeAxis(along.axis, sequence->rank)];
  }

  static ValueRef Item(const Call& call, const Value& sequence, int64_t given_axis, int64_t index) {
    const int axis = NormalizeAxis(given_axis, sequence.rank);
    const Shape whole = ShapeOf(sequence), steps = whole.Strides();
    Shape shape = whole.Slice(0, axis), strides = steps.Slice(0, axis);
    shape.append(whole.begin() + axis + 1, whole.end());
    strides.append(steps.begin() + axis + 1, steps.end());
    const int64_t offset = sequence.size ? index * steps[axis] : 0;
    ValueRef view = NewView(sequence, sequence.dtype, shape.size(), shape.begin(), strides.begin(), offset);
    return view->strides ? DenseCopy(call.pool, *view) : view;
  }

  Body body;
  std::vector<ScanAxis> sequences;
  std::vector<ScanOutput> scanned;
};

template <class Operator>
std::shared_ptr<Prepared> StepOf(Operator state) {
  static const OlKernel kernel = [] {
    OlKernel made{};
    made.flags = Operator::kFlags;
    made.run = [](const void* self, OlCall* call) -> int {
      try {
        static_cast<const Operator*>(self)->Run(static_cast<Call&>(*call));
        return OL_OK;
      } catch (const std::exception& error) {
        kApi.set_error(error.what());
        return OL_FAILED;
      }
    };
    made.release = [](void* self) { delete static_cast<Operator*>(self); };
    return made;
  }();
  return std::make_shared<Prepared>(kernel, new Operator(std::move(state)));
}

}  // namespace

std::shared_ptr<Prepared> IfStep(size_t inputs, size_t outputs, Body then_branch, Body else_branch) {
  Require(inputs == 1, "expected one input, the condition, and got ", inputs);
  for (const Body* branch : {&then_branch, &else_branch}) {
    RequireCount(branch->inputs, 0, "inputs");
    RequireOutputs(branch->outputs, outputs);
  }
  return StepOf(If{std::move(then_branch), std::move(else_branch)});
}

std::shared_ptr<Prepared> LoopStep(size_t inputs, size_t outputs, Body body,
                                   std::vector<ScanOutput> scanned) {
  const size_t carried = std::max<size_t>(inputs, 2) - 2;
  RequireCount(body.inputs, 2 + carried, "inputs");
  RequireCount(body.outputs, 1 + carried + scanned.size(), "outputs");
  RequireOutputs(body.outputs - 1, outputs);
  return StepOf(Loop{inputs, std::move(body), std::move(scanned)});
}

std::shared_ptr<Prepared> ScanStep(size_t inputs, size_t outputs, Body body, std::vector<ScanAxis> sequences,
                                   std::vector<ScanOutput> scanned) {
  Require(!sequences.empty() && sequences.size() <= inputs, "num_scan_inputs is ", sequences.size(),
          ", and the node has ", inputs, " inputs");
  RequireCount(body.inputs, inputs, "inputs");
  RequireCount(body.outputs, inputs - sequences.size() + scanned.size(), "outputs");
  RequireOutputs(body.outputs, outputs);
  return StepOf(Scan{std::move(body), std::move(sequences), std::move(scanned)});
}

}  // namespace onnx_light::internal
