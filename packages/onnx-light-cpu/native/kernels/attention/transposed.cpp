// Gathers the operands of attention on transposed scores, and shares its blocks of queries among the threads.
#include "gemm/gemm.simd.h"
#include "kernels/attention/online_softmax.h"
#include "kernels/attention/transposed.simd.h"

namespace onnx_light_cpu::attention {
namespace {

// With wider heads, a block's queries and results no longer fit the first-level cache.
constexpr int64_t kMostFeatures = 128;
// So many blocks of queries repay reading a head's keys and values from memory.
constexpr int64_t kMostBlocks = 4;

class TransposedAttention {
 public:
  TransposedAttention(const Problem& p, int64_t threads)
      : p_(p),
        width_(TransposedLoops().queries),
        key_floats_(RoundUp(CheckedProduct(p.keys, p.depth) + kMaxLanes, kLineFloats)),
        value_floats_(
            RoundUp(CheckedProduct(p.keys, RoundUp(p.value_depth, kTransposedTileRows)), kLineFloats)),
        block_floats_(RoundUp((p.depth + p.value_depth + 2) * width_, kLineFloats)) {
    const int64_t all_blocks = p.batch * p.heads * CeilDiv(p.queries, width_);
    const int64_t per_task = all_blocks / (Threading().tasks_per_thread * threads);
    task_queries_ = std::clamp<int64_t>(per_task, 1, kMostBlocks) * width_;
  }

  void Run(KernelCall& call) const {
    const int64_t room = key_floats_ + value_floats_ + (kMostBlocks + 1) * block_floats_;
    float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));
    Workspace* spaces = call.Scratch<Workspace>(call.threads());
    for (int thread = 0; thread < call.threads(); ++thread) {
      float* key = memory + thread * room;
      spaces[thread] = {key, key + key_floats_, key + key_floats_ + value_floats_};
    }
    const int64_t pieces = CeilDiv(p_.queries, task_queries_), items = p_.batch * p_.heads * pieces;
    const int64_t tasks = TaskCount(call, p_, items);
    call.ParallelFor(tasks, [&](int64_t task, int thread) {
      Workspace& space = spaces[thread];
      for (int64_t item = items * task / tasks; item < items * (task + 1) / tasks; ++item) {
        const int64_t b = item / pieces / p_.heads, head = item / pieces % p_.heads;
        const int64_t group = item / pieces / p_.group, first = item % pieces * task_queries_;
        if (space.packed_group != group) PackHead(space, b, head / p_.group);
        space.packed_group = group;
        AttendToAll(space, b, head, first, std::min(task_queries_, p_.queries - first));
      }
    });
  }

 private:
  // The memory of one thread.
  struct alignas(kLineBytes) Workspace {
    float *key, *value, *blocks;
    int64_t packed_group = -1;  // whose keys and values it holds
  };

  void PackHead(const Workspace& space, int64_t b, int64_t head) const {
    const Heads& key = p_.key;
    if (key.feature_step == 1) {
      // Each row is written up to a whole vector, over the start of the next.
      Gemm().pack(key.At(b, head, 0), key.position_step, 1, p_.keys, static_cast<int>(p_.depth), space.key,
                  p_.depth);
    } else {
      Arrays().transpose(key.At(b, head, 0), key.feature_step, p_.depth, p_.keys, space.key, p_.depth);
    }
    TransposedLoops().pack_values(p_.value.At(b, head, 0), p_.value.position_step, p_.keys, p_.value_depth,
                                  space.value);
  }

  // Computes the outputs of `count` queries from `first` on.
  void AttendToAll(const Workspace& space, int64_t b, int64_t head, int64_t first, int64_t count) const {
    QueryBlock blocks[kMostBlocks];
    const auto block_count = static_cast<int>(CeilDiv(count, width_));
    for (int i = 0; i < block_count; ++i) {
      QueryBlock& block = blocks[i];
      block.queries = space.blocks + i * block_floats_;
      block.weighted = block.queries + p_.depth * width_;
      block.maxima = block.weighted + p_.value_depth * width_;
      block.sums = block.maxima + width_;
      const int64_t used = std::min(width_, count - i * width_);
      if (used < width_) std::fill_n(block.queries, p_.depth * width_, 0.0f);
      Arrays().transpose(p_.query.At(b, head, first + i * width_), p_.query.position_step, used, p_.depth,
                         block.queries, width_);
    }

    const float* mask = p_.mask.data ? p_.mask.At(b, head, 0) : nullptr;
    const PackedHead packed{p_.keys, p_.depth, p_.value_depth, p_.scale, space.key, space.value, mask};
    TransposedLoops().attend(packed, blocks, block_count);

    float* rows = space.blocks + kMostBlocks * block_floats_;
    for (int i = 0; i < block_count; ++i) {
      const int64_t used = std::min(width_, count - i * width_);
      Arrays().transpose(blocks[i].weighted, width_, p_.value_depth, used, rows, p_.value_depth);
      for (int64_t r = 0; r < used; ++r) {
        const OnlineSoftmax softmax{blocks[i].maxima[r], blocks[i].sums[r]};
        softmax.Finish(p_, {b, head, first + i * width_ + r}, rows + r * p_.value_depth);
      }
    }
  }

  const Problem& p_;
  int64_t width_, key_floats_, value_floats_, block_floats_, task_queries_;
};

}  // namespace

bool AttendIfTransposable(KernelCall& call, const Problem& p) {
  const bool fits = p.depth > 0 && std::max(p.depth, p.value_depth) <= kMostFeatures;
  const bool masks_queries_alike = !p.visible && (!p.mask.data || p.mask.position_step == 0);
  const bool is_packable = (p.key.feature_step == 1 || p.key.position_step == 1) && p.value.feature_step == 1;
  if (!fits || !masks_queries_alike || !is_packable || p.softcap != 0) return false;
  TransposedAttention(p, call.threads()).Run(call);
  return true;
}

}  // namespace onnx_light_cpu::attention
