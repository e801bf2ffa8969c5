// RNN, GRU and LSTM. The input's projection is one product over all steps; then each direction, and
// each group of sequences, goes through time on a thread of its own.
//
// DynamicQuantizeLSTM is the same LSTM with both products in 8 bits.
#include "kernels/recurrent/recurrent.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "gemm/product.h"
#include "kernels/elementwise/activation.h"
#include "kernels/int8/operands.h"
#include "kernels/recurrent/int8_layer.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

enum Input { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };
enum QuantizedInput { kWScale = kPeepholes + 1, kWZeroPoint, kRScale, kRZeroPoint };

// The three operators differ in these counts.
struct Cell {
  enum Kind { kRnn, kGru, kLstm };
  Kind kind;
  int64_t gates;
  size_t activations, states, max_inputs;
  bool quantized = false;
};
constexpr Cell kRnnCell{Cell::kRnn, /*gates=*/1, /*activations=*/1, /*states=*/1, kInitialH + 1};
constexpr Cell kGruCell{Cell::kGru, /*gates=*/3, /*activations=*/2, /*states=*/1, kInitialH + 1};
constexpr Cell kLstmCell{Cell::kLstm, /*gates=*/4, /*activations=*/3, /*states=*/2, kPeepholes + 1};
constexpr Cell kQuantizedLstmCell{Cell::kLstm,  /*gates=*/4,     /*activations=*/3,
                                  /*states=*/2, kRZeroPoint + 1, /*quantized=*/true};

// The names may be in any case.
Activation GateFunction(std::string name) {
  for (char& letter : name) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  constexpr const char* kNames[] = {"Sigmoid", "Tanh", "Relu"};
  return ActivationNamed(kNames[PositionOf(name, {"sigmoid", "tanh", "relu"})]);
}

// Holds W or R, transposed and packed for each direction.
struct Weights {
  Shape shape;
  // A GRU may multiply its candidate's columns later than the rest. `back` has those last `held_back`
  // columns.
  Panels front[2], back[2];

  template <class Allocate>
  Weights(KernelCall& call, const Tensor& w, int64_t held_back, const Allocate& allocate) : shape(w.shape()) {
    const int64_t columns = shape[1], depth = shape[2];
    const auto pack = [&](int64_t first, int64_t count) {
      const Panels panels = Panels::Over(allocate(Panels::Floats(depth, count)), depth, count);
      panels.Fill(call, w.AsFloat() + first * depth, 1, depth);
      return panels;
    };
    for (int direction = 0; direction < shape[0]; ++direction) {
      front[direction] = pack(direction * columns, columns - held_back);
      if (held_back) back[direction] = pack((direction + 1) * columns - held_back, held_back);
    }
  }
};

class Recurrent : public KernelBase {
 public:
  Recurrent(const KernelContext& context, const Cell& cell)
      : KernelBase(context),
        cell_(cell),
        declared_hidden_(context.Int("hidden_size", -1)),
        clip_(context.Float("clip", INFINITY)),
        batch_first_(context.Int("layout", 0) != 0),
        input_forget_(cell_.kind == Cell::kLstm && context.Int("input_forget", 0) != 0),
        resets_before_product_(cell_.kind == Cell::kGru && context.Int("linear_before_reset", 0) == 0) {
    if (cell.quantized) {
      int8_w_.emplace(context, kW, kWScale);
      int8_r_.emplace(context, kR, kRScale);
    }
    for (size_t i = 0; i <= kPeepholes; ++i) {
      if (cell.quantized && (i == kW || i == kR)) continue;
      DeclineUnless(!context.has_input(i) || context.input_dtype(i) == (i == kLengths ? kInt32 : kFloat),
                    "it takes float inputs and int32 lengths only");
    }
    DeclineUnless(context.num_inputs() <= cell.max_inputs && context.num_outputs() <= 1 + cell.states,
                  "the node has too many inputs or outputs");
    const std::string direction = context.String("direction", "forward");
    reverses_ = direction == "reverse";
    directions_ = direction == "bidirectional" ? 2 : 1;
    DeclineUnless(direction == "forward" || reverses_ || directions_ == 2, "it does not know this direction");
    DeclineUnless(clip_ > 0 && (declared_hidden_ > 0 || !context.Has("hidden_size")),
                  "clip and hidden_size must be positive");
    DeclineUnless(!cell.quantized || WeightsFit(int8_w_->shape(), int8_r_->shape()),
                  "W and R do not fit each other, the direction or hidden_size");

    // None of the activations here takes a parameter.
    for (const char* name : {"activation_alpha", "activation_beta"}) context.Has(name);
    const std::vector<std::string> names = context.Strings("activations");
    const size_t each = cell.activations;
    DeclineUnless(names.empty() || names.size() >= each * directions_, "there are too few activations");
    for (size_t i = 0; i < each * directions_; ++i) {
      const char* usual = i % each == 0 && cell.kind != Cell::kRnn ? "Sigmoid" : "Tanh";
      functions_[i / each][i % each] = GateFunction(names.empty() ? usual : names[i]);
    }
  }

  void Pack(KernelCall& call) override {
    if (cell_.quantized) {
      int8_w_->Pack(call);
      int8_r_->Pack(call);
      return;
    }
    if (!call.Input(kW) || !call.Input(kR) || !WeightsFit(call.Input(kW).shape(), call.Input(kR).shape()))
      return;
    packed_ = Packed(call, [&](int64_t count) { return call.Keep<float>(count); });
    call.ReleaseInput(kW);
    call.ReleaseInput(kR);
  }

  void Run(KernelCall& call) const override {
    if (cell_.quantized) {
      Job job = Prepare(call, int8_w_->shape(), int8_r_->shape());
      ProjectQuantized(call, job);
      return Recur(call, job);
    }
    std::vector<Weights> packed_now;
    if (packed_.empty()) {
      const Shape w = call.Input(kW).shape(), r = call.Input(kR).shape();
      Require(WeightsFit(w, r), "W ", w, " and R ", r,
              " do not fit each other, the direction or hidden_size");
      packed_now = Packed(call, [&](int64_t count) { return call.Scratch<float>(count); });
    }
    const std::vector<Weights>& weights = packed_.empty() ? packed_now : packed_;
    Job job = Prepare(call, weights[0].shape, weights[1].shape);
    job.r = &weights[1];
    Project(call, job, weights[0]);
    Recur(call, job);
  }

 private:
  struct Job {
    int64_t time, batch, hidden;
    int64_t width;     // This is the size of all the gates together.
    const Weights* r;  // A quantized LSTM has a workspace for each direction instead.
    Int8Layer::Workspace workspaces[2];
    const float *bias, *peepholes;
    const int32_t* lengths;
    // This is X * W and W's bias, by direction and then in the order of X's rows.
    float* projections;
    // These have a row for each direction and sequence. The states are H and C.
    float *sums, *states[2], *reset_state;
    float* y;

    int64_t length(int64_t item) const { return lengths ? lengths[item] : time; }
    const float* w_bias(int direction) const { return bias ? bias + 2 * direction * width : nullptr; }
    const float* r_bias(int direction) const { return bias ? w_bias(direction) + width : nullptr; }
    float* projections_of(int direction) const { return projections + direction * time * batch * width; }
  };

  // Goes through time, and writes the last states.
  void Recur(KernelCall& call, const Job& job) const {
    if (job.batch == 0) return;

    // Sequences are shared out only in groups that fill a tile, since each group reads all of R. Quantized
    // states share a scale, which must not depend on the number of threads.
    constexpr int64_t kGroupSequences = 4;
    const int64_t most_groups = cell_.quantized ? 1 : CeilDiv(call.threads(), directions_);
    const int64_t groups = std::clamp<int64_t>(job.batch / kGroupSequences, 1, most_groups);
    const int64_t tasks = directions_ * groups;
    const auto run = [&](int64_t task, int) {
      const int64_t group = task / directions_;
      RunSequences(job, static_cast<int>(task % directions_), job.batch * group / groups,
                   job.batch * (group + 1) / groups, tasks == 1 ? &call : nullptr);
    };
    const double work =
        static_cast<double>(job.time * job.batch) * static_cast<double>(job.width * job.hidden);
    if (work < static_cast<double>(Threading().minimum_work)) {
      for (int64_t task = 0; task < tasks; ++task) run(task, 0);
    } else {
      call.ParallelFor(tasks, run);
    }
    for (size_t i = 1; i < call.num_outputs(); ++i) {
      float* last = call.Output(i, kFloat, StateShape(job)).AsFloat();
      for (int64_t row = 0; row < directions_ * job.batch; ++row) {
        const int64_t item = row % job.batch;
        float* to = last + StateRow(job, row / job.batch, item) * job.hidden;
        std::copy_n(job.states[i - 1] + row * job.hidden, job.hidden, to);
        if (job.length(item) == 0) std::fill_n(to, job.hidden, 0.0f);  // An empty sequence ends in zeros.
      }
    }
  }

  bool WeightsFit(const Shape& w, const Shape& r) const {
    return w.size() == 3 && r.size() == 3 && r[2] > 0 && (declared_hidden_ < 0 || declared_hidden_ == r[2]) &&
           r == Shape{directions_, CheckedProduct(cell_.gates, r[2]), r[2]} && w[0] == r[0] && w[1] == r[1];
  }

  template <class Allocate>
  std::vector<Weights> Packed(KernelCall& call, const Allocate& allocate) const {
    const Tensor r = call.Input(kR);
    return {{call, call.Input(kW), 0, allocate}, {call, r, resets_before_product_ ? r.dim(2) : 0, allocate}};
  }

  Shape StateShape(const Job& job) const {
    return batch_first_ ? Shape{job.batch, directions_, job.hidden}
                        : Shape{directions_, job.batch, job.hidden};
  }
  int64_t StateRow(const Job& job, int64_t direction, int64_t item) const {
    return batch_first_ ? item * directions_ + direction : direction * job.batch + item;
  }

  // Checks the inputs, and sets up the outputs and the first states.
  Job Prepare(KernelCall& call, const Shape& w, const Shape& r) const {
    const Tensor x = call.Input(kX);
    Require(x.rank() == 3 && x.dim(2) == w[2], "X ", x.shape(), " does not fit W ", w);
    Job job{};
    job.time = x.dim(batch_first_ ? 1 : 0);
    job.batch = x.dim(batch_first_ ? 0 : 1);
    job.hidden = r[2];
    job.width = r[1];
    const int64_t time = job.time, batch = job.batch, hidden = job.hidden, width = job.width;
    const auto optional = [&](Input i, const char* name, const Shape& shape) {
      if (call.Input(i)) NeedShape(call.Input(i).shape(), name, shape);
      return call.Input(i);
    };
    job.bias = FloatsOrNull(optional(kBias, "B", {directions_, 2 * width}));
    job.peepholes = FloatsOrNull(optional(kPeepholes, "P", {directions_, 3 * hidden}));
    if (const Tensor lengths = optional(kLengths, "sequence_lens", {batch}))
      job.lengths = lengths.As<int32_t>();
    for (int64_t i = 0; job.lengths && i < batch; ++i) {
      Require(job.lengths[i] >= 0 && job.lengths[i] <= time, "sequence_lens must lie in [0, ", time,
              "], got ", job.lengths[i]);
    }
    const Shape y_shape =
        batch_first_ ? Shape{batch, time, directions_, hidden} : Shape{time, directions_, batch, hidden};
    job.y = call.Output(0, kFloat, y_shape).AsFloat();
    const int64_t state_size = StateShape(job).Product();
    for (int i = 0; i < 2; ++i) {
      const float* given =
          FloatsOrNull(optional(i ? kInitialC : kInitialH, "an initial state", StateShape(job)));
      float* state = call.Scratch<float>(state_size);
      job.states[i] = state;
      std::fill_n(state, state_size, 0.0f);
      for (int64_t row = 0; given && row < directions_ * batch; ++row) {
        std::copy_n(given + StateRow(job, row / batch, row % batch) * hidden, hidden, state + row * hidden);
      }
      if (batch == 0 && i + 1u < call.num_outputs()) call.Output(i + 1, kFloat, StateShape(job));
    }
    job.reset_state = call.Scratch<float>(state_size);
    job.sums = call.Scratch<float>(CheckedProduct(state_size, cell_.gates));
    job.projections = call.Scratch<float>(Shape{directions_, time, batch, width}.Product());
    return job;
  }

  // Multiplies the inputs of all steps by W.
  void Project(KernelCall& call, const Job& job, const Weights& w) const {
    const Tensor x = call.Input(kX);
    Product products[2];
    for (int direction = 0; direction < directions_; ++direction) {
      products[direction] = {
          {x.AsFloat(), x.dim(2)}, w.front[direction], job.projections_of(direction), job.width};
      products[direction].bias = job.w_bias(direction);
    }
    Multiply(call, products, directions_, Blocking(), job.time * job.batch);
  }

  void ProjectQuantized(KernelCall& call, Job& job) const {
    uint8_t* bytes = call.Scratch<uint8_t>(call.Input(kX).size());
    const Quantization from = QuantizeDynamically(call, call.Input(kX), bytes);
    for (int direction = 0; direction < directions_; ++direction) {
      int8_w_->Project(call, direction, bytes, from, job.time * job.batch, job.w_bias(direction),
                       job.projections_of(direction));
      job.workspaces[direction] = int8_r_->Reserve(call, job.batch, job.r_bias(direction));
    }
  }

  // Takes sequences `first` to `last` - 1 through time. If `helpers` is given, its threads are free to help.
  void RunSequences(const Job& job, int direction, int64_t first, int64_t last, KernelCall* helpers) const {
    const int64_t n = job.hidden, width = job.width, top = direction * job.batch;
    const float* bias = job.r_bias(direction);
    for (int64_t step = 0; step < job.time; ++step) {
      const int64_t t = direction == 1 || reverses_ ? job.time - 1 - step : step;
      const auto multiply_state = [&](const float* h, const Panels& r, int64_t column) {
        Product product{{h + (top + first) * n, n}, r, job.sums + (top + first) * width + column, width};
        product.bias = bias ? bias + column : nullptr;
        MultiplyByR(product, last - first, /*backwards=*/step % 2 == 1, helpers);
      };
      const auto for_each_unfinished = [&](const auto& action) {
        for (int64_t item = first; item < last; ++item) {
          const int64_t source = batch_first_ ? item * job.time + t : t * job.batch + item;
          if (t < job.length(item)) action(top + item, job.projections + (top * job.time + source) * width);
        }
      };
      if (cell_.quantized) {
        int8_r_->Step(direction, job.states[0] + top * n, job.batch, job.sums + top * width,
                      job.workspaces[direction], /*backwards=*/step % 2 == 1, helpers);
      } else {
        multiply_state(job.states[0], job.r->front[direction], 0);
      }
      if (cell_.kind == Cell::kGru) {
        std::fill(job.reset_state + (top + first) * n, job.reset_state + (top + last) * n, 0.0f);
        for_each_unfinished(
            [&](int64_t row, const float* projection) { GruGates(job, direction, row, projection); });
        if (resets_before_product_) multiply_state(job.reset_state, job.r->back[direction], 2 * n);
        for_each_unfinished(
            [&](int64_t row, const float* projection) { GruState(job, direction, row, projection); });
      } else {
        for_each_unfinished([&](int64_t row, const float* projection) {
          float* sums = job.sums + row * width;
          Arrays().add(sums, projection, sums, width);
          if (cell_.kind == Cell::kLstm) return StepLstm(job, direction, row);
          Activate(functions_[direction][0], sums, job.states[0] + row * n, n);
        });
      }
      for (int64_t item = first; item < last; ++item) {
        const int64_t row = batch_first_ ? (item * job.time + t) * directions_ + direction
                                         : (t * directions_ + direction) * job.batch + item;
        float* y = job.y + row * n;
        if (t < job.length(item)) {
          std::copy_n(job.states[0] + (top + item) * n, n, y);
        } else {
          std::fill_n(y, n, 0.0f);
        }
      }
    }
  }

  // Every other step reads R backwards, and so starts with the part that is still in the cache.
  static void MultiplyByR(const Product& product, int64_t rows, bool backwards, KernelCall* helpers) {
    if (helpers && helpers->threads() > 1) return Multiply(*helpers, &product, 1, Blocking(), rows);
    constexpr int64_t kStripFloats = 32 << 10;  // A strip of 128 KiB fits in any second-level cache.
    const int64_t panels = product.b.count(),
                  strip = backwards ? CeilDiv(kStripFloats, product.b.panel_step) : panels;
    for (int64_t end = panels; end > 0; end -= strip) {
      MultiplyBlock(product, Blocking(), 0, rows, std::max<int64_t>(end - strip, 0), end);
    }
  }

  void Activate(const Activation& function, float* x, float* y, int64_t count) const {
    if (clip_ < INFINITY) clipping_.Apply(x, x, count);
    function.Apply(x, y, count);
  }

  void StepLstm(const Job& job, int direction, int64_t row) const {
    enum Gate { kInputGate, kOutputGate, kForgetGate, kCellGate };
    const int64_t n = job.hidden;
    const Activation* functions = functions_[direction];
    float* gates = job.sums + row * job.width;
    float *input = gates + kInputGate * n, *output = gates + kOutputGate * n;
    float *forget = gates + kForgetGate * n, *candidate = gates + kCellGate * n;
    float *h = job.states[0] + row * n, *c = job.states[1] + row * n;
    const auto activate_with_peephole = [&](Gate gate) {
      float* sums = gates + gate * n;
      const float* peepholes = job.peepholes + (3 * direction + gate) * n;
      for (int64_t j = 0; j < n; ++j) sums[j] += peepholes[j] * c[j];
      Activate(functions[0], sums, sums, n);
    };
    if (job.peepholes) {
      activate_with_peephole(kInputGate);
      activate_with_peephole(kForgetGate);
    } else {
      Activate(functions[0], gates, gates, 3 * n);
    }
    Activate(functions[1], candidate, candidate, n);
    if (input_forget_) {
      for (int64_t j = 0; j < n; ++j) forget[j] = 1 - input[j];
    }
    for (int64_t j = 0; j < n; ++j) c[j] = forget[j] * c[j] + input[j] * candidate[j];
    if (job.peepholes) activate_with_peephole(kOutputGate);  // This peephole sees the new cell state.
    functions[2].Apply(c, h, n);
    Arrays().multiply(output, h, h, n);
  }

  // Computes the update and reset gates, and applies the reset gate to the state or to its product with R.
  void GruGates(const Job& job, int direction, int64_t row, const float* projection) const {
    const int64_t n = job.hidden;
    float *gates = job.sums + row * job.width, *linear = gates + 2 * n;
    Arrays().add(gates, projection, gates, 2 * n);
    Activate(functions_[direction][0], gates, gates, 2 * n);
    const float* reset = gates + n;
    if (resets_before_product_) {
      Arrays().multiply(reset, job.states[0] + row * n, job.reset_state + row * n, n);
    } else {
      Arrays().multiply(reset, linear, linear, n);
    }
  }

  void GruState(const Job& job, int direction, int64_t row, const float* projection) const {
    const int64_t n = job.hidden;
    float *update = job.sums + row * job.width, *candidate = update + 2 * n, *h = job.states[0] + row * n;
    Arrays().add(candidate, projection + 2 * n, candidate, n);
    Activate(functions_[direction][1], candidate, candidate, n);
    for (int64_t j = 0; j < n; ++j) h[j] = (1 - update[j]) * candidate[j] + update[j] * h[j];
  }

  Cell cell_;
  int64_t declared_hidden_, directions_;
  float clip_;
  bool batch_first_, input_forget_, resets_before_product_, reverses_;
  Activation functions_[2][3], clipping_ = ActivationNamed("Clip", -clip_, clip_);
  std::vector<Weights> packed_;  // These are W and R, if both are constants.
  std::optional<Int8Layer> int8_w_, int8_r_;
};

template <const Cell& kCell>
KernelBase* MakeRecurrent(const KernelContext& context) {
  return new Recurrent(context, kCell);
}

}  // namespace

void AddRecurrentKernels(KernelList& list) {
  AddLinearAttentionKernels(list);
  list.Add("RNN", MakeRecurrent<kRnnCell>).Opsets(7).Dtypes({kFloat});
  list.Add("GRU", MakeRecurrent<kGruCell>).Opsets(7).Dtypes({kFloat});
  list.Add("LSTM", MakeRecurrent<kLstmCell>).Opsets(7).Dtypes({kFloat});
  list.Add("DynamicQuantizeLSTM", MakeRecurrent<kQuantizedLstmCell>).Domain("com.microsoft").Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
