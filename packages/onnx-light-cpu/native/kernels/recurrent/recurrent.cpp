// RNN, GRU and LSTM. The input's share of the gates is one product over all steps; then each direction, and
// each group of sequences, goes through time on a thread of its own.
#include <algorithm>
#include <cmath>

#include "gemm/product.h"
#include "kernels/elementwise/activation.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

enum Input { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };
enum class Cell { kRnn, kGru, kLstm };

Activation GateFunction(std::string name) {
  for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  DeclineUnless(name == "sigmoid" || name == "tanh" || name == "relu", "it has Sigmoid, Tanh and Relu only");
  name[0] += 'A' - 'a';
  return ActivationNamed(name);
}

void NeedShape(const Shape& shape, const char* name, const Shape& expected) {
  Require(shape == expected, name, " must have shape ", expected, ", got ", shape);
}

// W or R, transposed and packed for each direction.
struct Weights {
  Shape shape;
  Panels front[2], back[2];  // `back` has the last `held_back` columns

  template <class Allocate>
  Weights(KernelCall& call, const Tensor& w, int64_t held_back, const Allocate& allocate) : shape(w.shape()) {
    const int64_t columns = shape[1], depth = shape[2];
    const auto pack = [&](int64_t first, int64_t count) {
      const Panels panels = Panels::Over(allocate(Panels::Floats(depth, count)), depth, count);
      panels.Fill(call, w.AsFloat() + first * depth, 1, depth);
      return panels;
    };
    for (int side = 0; side < shape[0]; ++side) {
      front[side] = pack(side * columns, columns - held_back);
      if (held_back) back[side] = pack((side + 1) * columns - held_back, held_back);
    }
  }
};

class Recurrent : public KernelBase {
 public:
  explicit Recurrent(const KernelContext& context)
      : KernelBase(context),
        cell_(context.op_type() == "LSTM"  ? Cell::kLstm
              : context.op_type() == "GRU" ? Cell::kGru
                                           : Cell::kRnn),
        gates_(cell_ == Cell::kLstm  ? 4
               : cell_ == Cell::kGru ? 3
                                     : 1),
        declared_hidden_(context.Int("hidden_size", -1)),
        clip_(context.Float("clip", INFINITY)),
        batch_first_(context.Int("layout", 0) != 0),
        couples_(cell_ == Cell::kLstm && context.Int("input_forget", 0) != 0),
        resets_first_(cell_ == Cell::kGru && context.Int("linear_before_reset", 0) == 0) {
    for (size_t i = 0; i < context.num_inputs(); ++i) {
      DeclineUnless(!context.has_input(i) || context.input_dtype(i) == (i == kLengths ? kInt32 : kFloat),
                    "it takes float inputs and int32 lengths only");
    }
    const size_t states = cell_ == Cell::kLstm ? 2 : 1;
    DeclineUnless(
        context.num_inputs() <= (cell_ == Cell::kLstm ? 8 : 6) && context.num_outputs() <= 1 + states,
        "the node has too many inputs or outputs");
    const std::string direction = context.String("direction", "forward");
    reverses_ = direction == "reverse";
    sides_ = direction == "bidirectional" ? 2 : 1;
    DeclineUnless(direction == "forward" || reverses_ || sides_ == 2, "it does not know this direction");
    DeclineUnless(clip_ > 0 && (declared_hidden_ > 0 || !context.Has("hidden_size")),
                  "clip and hidden_size must be positive");

    for (const char* name : {"activation_alpha", "activation_beta"}) context.Has(name);  // none takes any
    const std::vector<std::string> names = context.Strings("activations");
    const size_t each = cell_ == Cell::kLstm ? 3 : cell_ == Cell::kGru ? 2 : 1;
    DeclineUnless(names.empty() || names.size() >= each * sides_, "there are too few activations");
    for (size_t i = 0; i < each * sides_; ++i) {
      const bool gate = i % each == 0 && cell_ != Cell::kRnn;
      functions_[i / each][i % each] = GateFunction(!names.empty() ? names[i] : gate ? "Sigmoid" : "Tanh");
    }
  }

  void Pack(KernelCall& call) override {
    if (!call.Input(kW) || !call.Input(kR) || !Fit(call.Input(kW).shape(), call.Input(kR).shape())) return;
    packed_ = Packed(call, [&](int64_t count) { return call.Keep<float>(count); });
    call.ReleaseInput(kW);
    call.ReleaseInput(kR);
  }

  void Run(KernelCall& call) const override {
    std::vector<Weights> fresh;
    if (packed_.empty()) {
      const Shape w = call.Input(kW).shape(), r = call.Input(kR).shape();
      Require(Fit(w, r), "W ", w, " and R ", r, " do not fit each other, the direction or hidden_size");
      fresh = Packed(call, [&](int64_t count) { return call.Scratch<float>(count); });
    }
    const std::vector<Weights>& weights = packed_.empty() ? fresh : packed_;
    const Job job = Prepare(call, weights[0], weights[1]);
    if (job.batch == 0) return;

    // Sequences are shared out only in groups that fill a tile, since each group reads all of R.
    const int64_t groups = std::clamp<int64_t>(job.batch / 4, 1, CeilDiv(call.threads(), sides_));
    const double work =
        static_cast<double>(job.time * job.batch) * static_cast<double>(job.width * job.hidden);
    const int64_t tasks = sides_ * groups,
                  run = work < static_cast<double>(Threading().minimum_work) ? tasks : 1;
    call.ParallelFor(tasks / run, [&](int64_t first, int) {
      for (int64_t task = first; task < first + run; ++task) {
        const int64_t group = task / sides_;
        Sweep(job, static_cast<int>(task % sides_), job.batch * group / groups,
              job.batch * (group + 1) / groups, tasks == 1 ? &call : nullptr);
      }
    });
    for (size_t i = 1; i < call.num_outputs(); ++i) {
      float* last = call.Output(i, kFloat, StateShape(job)).AsFloat();
      for (int64_t row = 0; row < sides_ * job.batch; ++row) {
        const int64_t item = row % job.batch;
        float* to = last + StateRow(job, row / job.batch, item) * job.hidden;
        std::copy_n(job.states[i - 1] + row * job.hidden, job.hidden, to);
        if (job.length(item) == 0) std::fill_n(to, job.hidden, 0.0f);  // an empty sequence has no last output
      }
    }
  }

 private:
  struct Job {
    int64_t time, batch, hidden, width;  // `width` is that of all gates
    const Weights* r;
    const float *bias, *peepholes;
    const int32_t* lengths;
    float* shares;                    // by side, then in the order of X's rows
    float *sums, *states[2], *gated;  // by side and sequence
    float* y;

    int64_t length(int64_t item) const { return lengths ? lengths[item] : time; }
  };

  bool Fit(const Shape& w, const Shape& r) const {
    return w.size() == 3 && r.size() == 3 && r[2] > 0 && (declared_hidden_ < 0 || declared_hidden_ == r[2]) &&
           r == Shape{sides_, CheckedProduct(gates_, r[2]), r[2]} && w[0] == r[0] && w[1] == r[1];
  }

  template <class Allocate>
  std::vector<Weights> Packed(KernelCall& call, const Allocate& allocate) const {
    const Tensor r = call.Input(kR);
    return {{call, call.Input(kW), 0, allocate}, {call, r, resets_first_ ? r.dim(2) : 0, allocate}};
  }

  Shape StateShape(const Job& job) const {
    return batch_first_ ? Shape{job.batch, sides_, job.hidden} : Shape{sides_, job.batch, job.hidden};
  }
  int64_t StateRow(const Job& job, int64_t side, int64_t item) const {
    return batch_first_ ? item * sides_ + side : side * job.batch + item;
  }

  // Checks the inputs, and does all that does not depend on the step before.
  Job Prepare(KernelCall& call, const Weights& w, const Weights& r) const {
    const Tensor x = call.Input(kX);
    Require(x.rank() == 3 && x.dim(2) == w.shape[2], "X ", x.shape(), " does not fit W ", w.shape);
    Job job{};
    const int64_t time = job.time = x.dim(batch_first_), batch = job.batch = x.dim(!batch_first_);
    const int64_t hidden = job.hidden = r.shape[2], width = job.width = r.shape[1];
    const auto optional = [&](Input i, const char* name, const Shape& shape) {
      if (call.Input(i)) NeedShape(call.Input(i).shape(), name, shape);
      return call.Input(i);
    };
    job.r = &r;
    job.bias = FloatsOrNull(optional(kBias, "B", {sides_, 2 * width}));
    job.peepholes = FloatsOrNull(optional(kPeepholes, "P", {sides_, 3 * hidden}));
    if (const Tensor lengths = optional(kLengths, "sequence_lens", {batch}))
      job.lengths = lengths.As<int32_t>();
    for (int64_t i = 0; job.lengths && i < batch; ++i) {
      Require(job.lengths[i] >= 0 && job.lengths[i] <= time, "sequence_lens must lie in [0, ", time,
              "], got ", job.lengths[i]);
    }
    job.y =
        call.Output(0, kFloat,
                    batch_first_ ? Shape{batch, time, sides_, hidden} : Shape{time, sides_, batch, hidden})
            .AsFloat();
    const int64_t state_size = StateShape(job).Product();
    for (int i = 0; i < 2; ++i) {
      const float* given =
          FloatsOrNull(optional(i ? kInitialC : kInitialH, "an initial state", StateShape(job)));
      float* state = job.states[i] = call.Scratch<float>(state_size);
      std::fill_n(state, state_size, 0.0f);
      for (int64_t row = 0; given && row < sides_ * batch; ++row) {
        std::copy_n(given + StateRow(job, row / batch, row % batch) * hidden, hidden, state + row * hidden);
      }
      if (batch == 0 && i + 1u < call.num_outputs()) call.Output(i + 1, kFloat, StateShape(job));
    }
    job.gated = call.Scratch<float>(state_size);
    job.sums = call.Scratch<float>(CheckedProduct(state_size, gates_));
    job.shares = call.Scratch<float>(Shape{sides_, time, batch, width}.Product());

    Product products[2];
    for (int side = 0; side < sides_; ++side) {
      products[side] = {
          {x.AsFloat(), x.dim(2)}, w.front[side], job.shares + side * time * batch * width, width};
      products[side].bias = job.bias ? job.bias + side * 2 * width : nullptr;
    }
    Multiply(call, products, sides_, Blocking(), time * batch);
    return job;
  }

  // Takes sequences `first` to `last` - 1 through time. With `alone`, other threads are free to help.
  void Sweep(const Job& job, int side, int64_t first, int64_t last, KernelCall* alone) const {
    const int64_t n = job.hidden, width = job.width, top = side * job.batch;
    const float* bias = job.bias ? job.bias + (2 * side + 1) * width : nullptr;
    for (int64_t step = 0; step < job.time; ++step) {
      const int64_t t = side || reverses_ ? job.time - 1 - step : step;
      const auto recall = [&](const float* h, const Panels& r, int64_t column) {
        Product product{{h + (top + first) * n, n}, r, job.sums + (top + first) * width + column, width};
        product.bias = bias ? bias + column : nullptr;
        Recall(product, last - first, step % 2, alone);
      };
      const auto each = [&](const auto& action) {
        for (int64_t item = first; item < last; ++item) {
          const int64_t source = batch_first_ ? item * job.time + t : t * job.batch + item;
          if (t < job.length(item)) action(top + item, job.shares + (top * job.time + source) * width);
        }
      };
      recall(job.states[0], job.r->front[side], 0);
      if (cell_ == Cell::kGru) {
        std::fill(job.gated + (top + first) * n, job.gated + (top + last) * n, 0.0f);
        each([&](int64_t row, const float* share) { OpenGru(job, side, row, share); });
        if (resets_first_) recall(job.gated, job.r->back[side], 2 * n);
        each([&](int64_t row, const float* share) { CloseGru(job, side, row, share); });
      } else {
        each([&](int64_t row, const float* share) {
          float* sums = job.sums + row * width;
          Arrays().add(sums, share, sums, width);
          cell_ == Cell::kLstm ? Lstm(job, side, row)
                               : Activate(functions_[side][0], sums, job.states[0] + row * n, n);
        });
      }
      for (int64_t item = first; item < last; ++item) {
        const int64_t row =
            batch_first_ ? (item * job.time + t) * sides_ + side : (t * sides_ + side) * job.batch + item;
        float* y = job.y + row * n;
        t < job.length(item) ? std::copy_n(job.states[0] + (top + item) * n, n, y) : std::fill_n(y, n, 0.0f);
      }
    }
  }

  // Every other step reads R backwards, and so starts with the part that is still in the cache.
  static void Recall(const Product& product, int64_t rows, bool backwards, KernelCall* alone) {
    if (alone && alone->threads() > 1) return Multiply(*alone, &product, 1, Blocking(), rows);
    constexpr int64_t kStripFloats = 32 << 10;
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

  void Lstm(const Job& job, int side, int64_t row) const {
    const int64_t n = job.hidden;
    const Activation* f = functions_[side];
    float *enter = job.sums + row * job.width, *leave = enter + n, *keep = leave + n, *fresh = keep + n;
    float *h = job.states[0] + row * n, *c = job.states[1] + row * n;
    const auto gate = [&](int index) {
      float* sums = enter + index * n;
      const float* peepholes = job.peepholes + (3 * side + index) * n;
      for (int64_t j = 0; j < n; ++j) sums[j] += peepholes[j] * c[j];
      Activate(f[0], sums, sums, n);
    };
    job.peepholes ? (gate(0), gate(2)) : Activate(f[0], enter, enter, 3 * n);
    Activate(f[1], fresh, fresh, n);
    for (int64_t j = 0; couples_ && j < n; ++j) keep[j] = 1 - enter[j];
    for (int64_t j = 0; j < n; ++j) c[j] = keep[j] * c[j] + enter[j] * fresh[j];
    if (job.peepholes) gate(1);
    f[2].Apply(c, h, n);
    Arrays().multiply(leave, h, h, n);
  }

  // The update and reset gates, and the reset gate's product with the state or with what R made of it.
  void OpenGru(const Job& job, int side, int64_t row, const float* share) const {
    const int64_t n = job.hidden;
    float *gates = job.sums + row * job.width, *recalled = gates + 2 * n;
    Arrays().add(gates, share, gates, 2 * n);
    Activate(functions_[side][0], gates, gates, 2 * n);
    Arrays().multiply(gates + n, resets_first_ ? job.states[0] + row * n : recalled,
                      resets_first_ ? job.gated + row * n : recalled, n);
  }

  void CloseGru(const Job& job, int side, int64_t row, const float* share) const {
    const int64_t n = job.hidden;
    float *update = job.sums + row * job.width, *fresh = update + 2 * n, *h = job.states[0] + row * n;
    Arrays().add(fresh, share + 2 * n, fresh, n);
    Activate(functions_[side][1], fresh, fresh, n);
    for (int64_t j = 0; j < n; ++j) h[j] = (1 - update[j]) * fresh[j] + update[j] * h[j];
  }

  Cell cell_;
  int64_t gates_, declared_hidden_, sides_;
  float clip_;
  bool batch_first_, couples_, resets_first_, reverses_;
  Activation functions_[2][3], clipping_ = ActivationNamed("Clip", -clip_, clip_);
  std::vector<Weights> packed_;  // W and R, if both are constants
};

}  // namespace

void AddRecurrentKernels(KernelList& list) {
  for (const char* name : {"RNN", "GRU", "LSTM"}) list.Add<Recurrent>(name).Opsets(7).Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
