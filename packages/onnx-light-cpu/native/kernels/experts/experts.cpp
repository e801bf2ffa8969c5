// MoE and QMoE. The tokens are sorted by expert, so that each expert's weights are read once for all of its
// tokens, and those of the other experts not at all.
#include <algorithm>
#include <cmath>

#include "kernels/elementwise/activation.h"
#include "kernels/experts/layer.h"
#include "kernels/softmax/softmax.simd.h"

namespace onnx_light_cpu {
namespace {

// A long prompt goes through in runs of this many tokens, which bounds the scratch memory.
constexpr int64_t kMostTokens = 1024;

struct Ports {
  ExpertLayer::Inputs layers[3];
  size_t router_weights, count;
};
constexpr Ports kFloatPorts{{{2, 3}, {4, 5}, {6, 7}}, ExpertLayer::Inputs::kNone, 8};
constexpr Ports kQuantizedPorts{{{2, 4, 3, 11}, {5, 7, 6, 12}, {8, 10, 9, 13}}, 14, 15};

// The way of one token through one expert.
struct Route {
  int64_t expert, row;  // The row is that among the sorted tokens.
  float weight;
};

class MixtureOfExperts : public KernelBase {
 public:
  MixtureOfExperts(const KernelContext& context, const Ports& ports)
      : KernelBase(context),
        router_weights_(ports.router_weights),
        first_(context, "fc1", ports.layers[0]),
        second_(context, "fc2", ports.layers[1]),
        k_(context.Int("k", 1)),
        normalizes_(context.Int("normalize_routing_weights", 0) != 0) {
    if (context.has_input(ports.layers[2].weights)) third_.emplace(context, "fc3", ports.layers[2]);
    context.Has("fc3_expert_weight_bits");
    DeclineUnless(context.num_inputs() <= ports.count && context.num_outputs() == 1 &&
                      context.String("quant_type", "int") == "int" &&
                      context.Int("weights_prepacked", 0) != 1 && !context.Int("use_sparse_mixer", 0) &&
                      !context.Int("swiglu_limit_after_activation", 0),
                  "the node has an option that is for GPUs");
    DeclineUnless(context.input_dtype(1) == kFloat &&
                      (!context.has_input(router_weights_) || context.input_dtype(router_weights_) == kFloat),
                  "it takes float routing only");
    const bool is_gated = ReadActivation(context);
    is_double_ = is_gated && !third_;
    const auto has_shape = [&](const ExpertLayer& layer, int64_t columns) {
      return layer.experts() == second_.experts() && layer.columns() == columns && layer.depth() == hidden();
    };
    DeclineUnless(
        has_shape(first_, is_double_ ? 2 * inner() : inner()) && (!third_ || has_shape(*third_, inner())),
        "the shapes of the layers do not fit together");
    DeclineUnless(k_ >= 1 && k_ <= second_.experts(), "k is out of range");
  }

  void Pack(KernelCall& call) override {
    first_.Pack(call);
    second_.Pack(call);
    if (third_) third_->Pack(call);
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), logits = call.Input(1), given = call.Input(router_weights_);
    Require((x.rank() == 2 || x.rank() == 3) && x.dim(-1) == hidden(), "expected tokens of width ", hidden(),
            " in a tensor of rank 2 or 3, got shape ", x.shape());
    const int64_t tokens = x.size() / hidden(), experts = second_.experts();
    const Shape routing{tokens, experts};
    Require(logits.shape() == routing && (!given || given.shape() == routing),
            "router_probs and router_weights must have shape ", routing);
    float* y = call.Output(0, kFloat, x.shape()).AsFloat();
    if (tokens == 0) return;

    const Workspace workspace = Reserve(call, std::min(tokens, kMostTokens));
    for (int64_t first = 0; first < tokens; first += kMostTokens) {
      const int64_t count = std::min(kMostTokens, tokens - first);
      const float* scores = logits.AsFloat() + first * experts;
      if (!given) SoftmaxLoops().rows(scores, workspace.shares, count, experts, /*logarithm=*/false);
      const float* shares = given ? given.AsFloat() + first * experts : workspace.shares;
      for (int64_t t = 0; t < count; ++t)
        Choose(scores + t * experts, shares + t * experts, workspace.routes + t * k_);
      Mix(call, x.AsFloat() + first * hidden(), count, y + first * hidden(), workspace);
    }
  }

 private:
  struct Workspace {
    Route* routes;
    float* shares;
    // These have a row for each route. `tokens` holds the experts' inputs, and later their outputs.
    float *tokens, *first, *third, *activated;
    ExpertLayer::Workspace layers[3];
  };

  int64_t hidden() const { return second_.columns(); }
  int64_t inner() const { return second_.depth(); }

  // Returns whether the activation needs a second operand.
  bool ReadActivation(const KernelContext& context) {
    enum Kind { kSwiglu, kGeglu, kGelu, kSilu, kRelu, kIdentity };
    const int kind = PositionOf(context.String("activation_type", "relu"),
                                {"swiglu", "geglu", "gelu", "silu", "relu", "identity"});
    const float alpha = context.Float("activation_alpha", 1), beta = context.Float("activation_beta", 0),
                limit = context.Float("swiglu_limit", INFINITY);
    const int64_t fusion = context.Int("swiglu_fusion", 0);
    DeclineUnless(fusion >= 0 && fusion <= 2 && limit >= 0, "swiglu_fusion or swiglu_limit is out of range");
    is_interleaved_ = fusion != 2;
    if (kind == kSwiglu) {
      activation_ = ActivationNamed("Swish", alpha);
      limit_ = limit;
      beta_ = beta;
    }
    if (kind == kGeglu || kind == kGelu) activation_ = ActivationNamed("GeluTanh");
    if (kind == kSilu) activation_ = ActivationNamed("Swish", 1);
    if (kind == kRelu) activation_ = ActivationNamed("Relu");
    return kind == kSwiglu || kind == kGeglu;
  }

  Workspace Reserve(KernelCall& call, int64_t tokens) const {
    const int64_t routes = tokens * k_;
    const int64_t rows = routes + std::min(routes, second_.experts()) * (kQuantizedRows - 1);
    const auto matrix = [&](int64_t columns) { return call.Scratch<float>(CheckedProduct(rows, columns)); };
    Workspace workspace{};
    workspace.routes = call.Scratch<Route>(routes);
    workspace.shares = call.Scratch<float>(tokens * second_.experts());
    workspace.tokens = matrix(hidden());
    workspace.first = matrix(first_.columns());
    workspace.activated = matrix(inner());
    workspace.layers[0] = first_.Reserve(call, rows);
    workspace.layers[1] = second_.Reserve(call, rows);
    if (third_) {
      workspace.third = matrix(inner());
      workspace.layers[2] = third_->Reserve(call, rows);
    }
    return workspace;
  }

  // Finds a token's k experts by insertion. Of two equal scores the first wins, and NaN is the lowest.
  void Choose(const float* scores, const float* shares, Route* routes) const {
    const auto beats = [&](int64_t a, int64_t b) {
      return scores[a] > scores[b] || (std::isnan(scores[b]) && !std::isnan(scores[a]));
    };
    for (int64_t expert = 0; expert < second_.experts(); ++expert) {
      int64_t place = std::min(expert, k_);
      for (; place > 0 && beats(expert, routes[place - 1].expert); --place) {
        if (place < k_) routes[place] = routes[place - 1];
      }
      if (place < k_) routes[place] = {expert, 0, shares[expert]};
    }
    if (!normalizes_) return;
    float sum = 0;
    for (int64_t i = 0; i < k_; ++i) sum += routes[i].weight;
    for (int64_t i = 0; i < k_; ++i) routes[i].weight = sum == 0 ? 0 : routes[i].weight / sum;
  }

  // Gives each route its row, and returns the rows of each expert that has some.
  std::vector<ExpertRows> Sort(Route* routes, int64_t count) const {
    std::vector<int64_t> next_row(second_.experts());
    for (int64_t i = 0; i < count; ++i) ++next_row[routes[i].expert];
    std::vector<ExpertRows> groups;
    for (int64_t expert = 0, first = 0; expert < second_.experts(); ++expert) {
      const int64_t rows = std::exchange(next_row[expert], first);
      if (rows > 0) groups.push_back({expert, first, rows});
      first += RoundUp(rows, kQuantizedRows);
    }
    for (int64_t i = 0; i < count; ++i) routes[i].row = next_row[routes[i].expert]++;
    return groups;
  }

  void Mix(KernelCall& call, const float* x, int64_t tokens, float* y, const Workspace& w) const {
    const int64_t count = tokens * k_, width = hidden();
    const std::vector<ExpertRows> groups = Sort(w.routes, count);
    call.ParallelRanges(count, GrainFor(width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        std::copy_n(x + i / k_ * width, width, w.tokens + w.routes[i].row * width);
    });
    first_.Multiply(call, groups, w.tokens, w.first, w.layers[0]);
    if (third_) third_->Multiply(call, groups, w.tokens, w.third, w.layers[2]);
    call.ParallelRanges(count, GrainFor(first_.columns()), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) Activate(w, w.routes[i].row);
    });
    second_.Multiply(call, groups, w.activated, w.tokens, w.layers[1]);
    call.ParallelRanges(tokens, GrainFor(k_ * width), [&](int64_t begin, int64_t end) {
      std::fill(y + begin * width, y + end * width, 0.0f);
      for (int64_t i = begin * k_; i < end * k_; ++i) {
        const float *result = w.tokens + w.routes[i].row * width, weight = w.routes[i].weight;
        float* sum = y + i / k_ * width;
        for (int64_t j = 0; j < width; ++j) sum[j] += weight * result[j];
      }
    });
  }

  void Activate(const Workspace& w, int64_t row) const {
    const float* first = w.first + row * first_.columns();
    float* y = w.activated + row * inner();
    if (third_) return Gate<1>(first, w.third + row * inner(), y);
    if (!is_double_) return activation_.Apply(first, y, inner());
    is_interleaved_ ? Gate<2>(first, first + 1, y) : Gate<1>(first, first + inner(), y);
  }

  // Both operands have their values kStep apart. The comparisons let a NaN through.
  template <int kStep>
  void Gate(const float* gate, const float* linear, float* y) const {
    const int64_t count = inner();
    const float limit = limit_, beta = beta_;
    for (int64_t j = 0; j < count; ++j) y[j] = std::min(gate[j * kStep], limit);
    activation_.Apply(y, y, count);
    for (int64_t j = 0; j < count; ++j) y[j] *= std::max(std::min(linear[j * kStep], limit), -limit) + beta;
  }

  size_t router_weights_;
  ExpertLayer first_, second_;
  std::optional<ExpertLayer> third_;
  int64_t k_;
  bool normalizes_;
  bool is_double_ = false;  // This says whether the first layer gives both operands of the activation.
  bool is_interleaved_ = false;
  Activation activation_;
  float limit_ = INFINITY, beta_ = 0;
};

template <const Ports& kPorts>
KernelBase* MakeMixture(const KernelContext& context) {
  return new MixtureOfExperts(context, kPorts);
}

}  // namespace

void AddExpertKernels(KernelList& list) {
  list.Add("MoE", MakeMixture<kFloatPorts>).Domain("com.microsoft").Dtypes({kFloat});
  list.Add("QMoE", MakeMixture<kQuantizedPorts>).Domain("com.microsoft").Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
