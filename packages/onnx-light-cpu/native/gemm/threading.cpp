#include "gemm/threading.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

// Even a single row must read all the weights, which costs about as much as this many rows of arithmetic.
constexpr int64_t kLeastRowsOfWork = 4;
// A block of this many tiles repays bringing each panel into the first-level cache.
constexpr int64_t kTilesThatRepayAPanel = 8;
// With fewer tasks than this, a thread that has one more than the others holds them up for too long.
constexpr int64_t kLeastTasksPerThread = 4;

// Returns 1, or an even number of tasks that each have at least about half the minimum work.
int64_t TasksWorthMaking(const ProductShape& shape, const Threading& threading, int64_t threads) {
  const double work = static_cast<double>(shape.count * std::max(shape.rows, kLeastRowsOfWork)) *
                      static_cast<double>(shape.columns) * static_cast<double>(shape.cost);
  const double worth = 2 * work / static_cast<double>(threading.minimum_work);
  if (threads == 1 || worth < 2) return 1;
  const int64_t most = threads * threading.tasks_per_thread;
  return worth >= static_cast<double>(most) ? most : std::min(RoundUp(static_cast<int64_t>(worth), 2), most);
}

// Returns among how many threads the rows can be shared, without making the blocks too low. It divides
// `threads`.
int64_t ThreadsAlongRows(int64_t tiles, int64_t threads) {
  int64_t along = std::min(threads, std::max<int64_t>(2, tiles / kTilesThatRepayAPanel));
  while (threads % along != 0) --along;
  return along;
}

}  // namespace

Threading Threading::Tuned(const KernelContext& context) {
  return {context.Tuned("parallel.minimum_work"), context.Tuned("parallel.tasks_per_thread")};
}

std::vector<Parameter> Threading::Parameters() const {
  const int64_t work = minimum_work;
  return {{"parallel.minimum_work", work, 1, int64_t{1} << 40, {work / 4, work, work * 4}},
          {"parallel.tasks_per_thread", tasks_per_thread, 1, 64, {2, 8, 16}}};
}

ProductSplit::ProductSplit(const ProductShape& shape, const Threading& threading, int64_t threads)
    : shape_(shape),
      tiles_(CeilDiv(shape.rows, shape.tile_rows)),
      blocks_(CeilDiv(shape.rows, shape.block_rows)) {
  const int64_t all_tasks = TasksWorthMaking(shape, threading, threads);
  serial_ = all_tasks == 1;
  if (serial_) return;
  const int64_t tasks = CeilDiv(all_tasks, shape.count);

  // Every block of rows reads all the weights, and every group of panels all of A, so it is better to cut
  // whichever is larger. A multiple of the threads gives each of them an equal share.
  const int64_t along_rows = ThreadsAlongRows(tiles_, threads);
  const int64_t most_good_blocks = RoundUp(CeilDiv(tiles_, kTilesThatRepayAPanel), along_rows);
  if (!shape.by_columns && tasks > 1) {
    if (blocks_ > 1 || shape.rows >= shape.columns) blocks_ = RoundUp(blocks_, along_rows);
    if (shape.rows >= 2 * shape.columns || shape.panels * blocks_ < tasks)
      blocks_ = std::max(blocks_, std::min(tasks, most_good_blocks));
  }
  // If the panels are too few to keep every thread busy, the blocks become lower, down to one tile.
  const int64_t least_tasks = std::min(tasks, CeilDiv(kLeastTasksPerThread * threads, shape.count));
  blocks_ = std::min(tiles_, std::max(blocks_, CeilDiv(least_tasks, shape.panels)));
  // Blocks of one tile beside blocks of two would be too unequal.
  if (blocks_ > 2 && 2 * blocks_ > tiles_) blocks_ = tiles_;

  // With more threads than good blocks, each would read most of the weights if it kept to its rows.
  keeps_to_panels_ =
      shape.by_columns || (shape.count == 1 && threads > along_rows && shape.rows < shape.columns);

  groups_ = CeilDiv(tasks, blocks_);
  if (shape.by_columns) groups_ = shape.prepares_rows ? RoundUp(groups_, threads) : tasks;
  groups_ = std::min(groups_, shape.panels);
}

// A thread takes neighbouring parts, so their order decides whether it keeps to its rows or to its panels.
ProductPart ProductSplit::Part(int64_t index) const {
  const int64_t all_blocks = shape_.count * blocks_;
  const int64_t group = keeps_to_panels_ ? index / all_blocks : index % groups_;
  const int64_t of_all = keeps_to_panels_ ? index % all_blocks : index / groups_, block = of_all % blocks_;
  ProductPart part;
  part.product = of_all / blocks_;
  part.first_row = tiles_ * block / blocks_ * shape_.tile_rows;
  part.last_row = std::min(shape_.rows, tiles_ * (block + 1) / blocks_ * shape_.tile_rows);
  part.first_panel = shape_.panels * group / groups_;
  part.last_panel = shape_.panels * (group + 1) / groups_;
  return part;
}

}  // namespace onnx_light_cpu
