#include "engine/cuda/prefiller.h"

#include "engine/cuda/pass.h"
#include "engine/experts/chunk_schedule.h"
#include "kernels/cuda/elementwise.h"

namespace strata::cuda {
namespace {

// The end of a prompt tells which experts its answer will want. Earlier rows would have decayed away.
constexpr int kCountedRows = 256;

using Round = std::vector<ChunkSchedule::Run>;

}  // namespace

class Prefiller::ChunkPass final : public Pass {
 public:
  ChunkPass(Prefiller& owner, const Scratch& scratch, std::span<const Row> chunk)
      : Pass(owner.model_, scratch.activations, {scratch.rows, static_cast<int>(chunk.size())},
             owner.host_.ngram_rows),
        owner_(owner),
        scratch_(scratch),
        chunk_(chunk) {}

  void read_out(const Matrix& output) override {
    for (size_t first = 0; first < chunk_.size();) {
      if (chunk_[first].readout == nullptr) {
        ++first;
        continue;
      }
      const auto window = chunk_.subspan(first, std::min<size_t>(kMaxWindow, chunk_.size() - first));
      owner_.head_.ask(window);
      owner_.head_.enqueue(output, at_.input + first * shape_.width,
                           {rows_.info + first, static_cast<int>(window.size())});
      finish(queue_.stream);
      owner_.head_.deliver(window);
      first += window.size();
    }
  }

 private:
  void project(std::initializer_list<Product> products, const float* input) override {
    round_input(input, products.begin()->matrix.columns);
    for (const Product& product : products) {
      if (!product.matrix.empty()) multiply_chunk(queue_, product, scratch_.rounded, rows_.count);
    }
  }

  void round_input(const float* input, size_t columns) {
    if (columns > 0) round_to_half(queue_, input, rows_.count * columns, scratch_.rounded);
  }

  void run_experts(const Layer& layer, const Router& router) override {
    const std::span chosen(owner_.host_.chosen, static_cast<size_t>(rows_.count) * router.used);
    route_chunk(queue_, router, rows_.count, chosen.data());
    if (router.scores == nullptr)
      round_input(at_.input, shape_.width);  // Otherwise the router's product did.
    finish(queue_.stream);
    const auto latest = chosen.last(static_cast<size_t>(std::min(rows_.count, kCountedRows)) * router.used);
    owner_.latest_choices_[layer.index].assign(latest.begin(), latest.end());

    const ExpertLayout& layout = model_.experts().layout(layer.index);
    const ChunkSchedule schedule = schedule_chunk(
        chosen, router.experts, [&](int expert) { return resident(layer, expert) != nullptr; },
        static_cast<int>(scratch_.ring_half_bytes / layout.bytes));
    const std::vector<int> first_batches = upload(layer, router, schedule);
    if (!layer.mixture.shared.gate.empty()) run_shared(layer.mixture.shared, router);
    for (size_t index = 0; index < schedule.rounds.size(); ++index) {
      const Round& round = schedule.rounds[index];
      if (round.empty()) continue;
      if (index > 0) fill_ring(layer, round, index % 2);
      run_round(layout, round, first_batches[index], first_batches[index + 1] - first_batches[index]);
      check(cudaEventRecord(owner_.ring_used_[index % 2].get(), queue_.stream), "record an event");
    }
  }

  [[nodiscard]] const uint8_t* resident(const Layer& layer, int expert) const {
    return owner_.slabs_.address(
        owner_.residency_.cache().slot_of(layer.index * shape_.mixture.experts + expert));
  }

  // Returns each round's first batch, and then the number of batches.
  std::vector<int> upload(const Layer& layer, const Router& router, const ChunkSchedule& schedule) {
    Arena arena(owner_.host_.schedule);
    const Schedule host(arena, shape_, rows_.count);
    for (size_t i = 0; i < schedule.order.size(); ++i) {
      host.inputs[i] = schedule.order[i] / router.used;
      host.outputs[i] = host.inputs[i] * router.places() + schedule.order[i] % router.used;
    }
    std::vector<int> first_batches = {0};
    for (size_t index = 0; index < schedule.rounds.size(); ++index) {
      int batches = first_batches.back();
      const uint8_t* in_ring = scratch_.ring[index % 2];
      for (const auto [expert, first, count] : schedule.rounds[index]) {
        for (int done = 0; done < count; done += kBatchRows) {
          host.batches[batches++] = {index == 0 ? resident(layer, expert) : in_ring, first + done,
                                     std::min(kBatchRows, count - done)};
        }
        if (index > 0) in_ring += model_.experts().layout(layer.index).bytes;
      }
      first_batches.push_back(batches);
    }
    copy_bytes(queue_, scratch_.schedule.inputs, host.inputs, host.bytes);
    return first_batches;
  }

  void fill_ring(const Layer& layer, const Round& round, size_t half) {
    cudaStream_t copies = owner_.slabs_.stream();
    check(cudaStreamWaitEvent(copies, owner_.ring_used_[half].get()), "wait for an event");
    const size_t bytes = model_.experts().layout(layer.index).bytes;
    for (size_t first = 0, end = 1; first < round.size(); first = end++) {
      while (end < round.size() && round[end].expert == round[end - 1].expert + 1) ++end;
      check(cudaMemcpyAsync(scratch_.ring[half] + first * bytes,
                            model_.experts().start(layer.index, round[first].expert), (end - first) * bytes,
                            cudaMemcpyHostToDevice, copies),
            "copy experts to the GPU");
    }
    order_after(queue_.stream, copies, owner_.ring_filled_.get());
  }

  void run_round(const ExpertLayout& layout, const Round& round, int first_batch, int batch_count) {
    const Schedule& schedule = scratch_.schedule;
    const ExpertBatch* batches = schedule.batches + first_batch;
    const auto& [gate, up, down] = layout.shapes;
    const auto& at = at_.experts;
    multiply_grouped(queue_, {{gate, at.gate}, 0, schedule.inputs}, scratch_.rounded, batches, batch_count);
    multiply_grouped(queue_, {{up, at.up}, layout.up_offset, schedule.inputs}, scratch_.rounded, batches,
                     batch_count);
    const size_t start = static_cast<size_t>(round.front().first) * gate.rows;
    const size_t end = static_cast<size_t>(round.back().first + round.back().count) * gate.rows;
    swiglu_to_half(queue_, at.gate + start, at.up + start, end - start, at.inner + start);
    multiply_grouped(queue_, {{down, at_.results}, layout.down_offset, nullptr, schedule.outputs}, at.inner,
                     batches, batch_count);
  }

  void run_shared(const Expert& expert, const Router& router) {
    const auto& at = at_.experts;
    multiply_chunk(queue_, {expert.gate, at.gate}, scratch_.rounded, rows_.count);
    multiply_chunk(queue_, {expert.up, at.up}, scratch_.rounded, rows_.count);
    swiglu_to_half(queue_, at.gate, at.up, static_cast<size_t>(rows_.count) * expert.gate.rows, at.inner);
    float* last_place = at_.results + static_cast<size_t>(router.used) * shape_.width;
    multiply_chunk(queue_, {expert.down, last_place, router.places() * shape_.width}, at.inner, rows_.count);
  }

  Prefiller& owner_;
  const Scratch& scratch_;
  std::span<const Row> chunk_;
};

Prefiller::Schedule::Schedule(Arena& arena, const Shape& shape, size_t rows) {
  const size_t start = arena.used_bytes();
  const size_t choices = rows * shape.mixture.used;
  inputs = arena.take<int>(choices);
  outputs = arena.take<int>(choices);
  batches = arena.take<ExpertBatch>(shape.mixture.experts + choices / kBatchRows);
  bytes = arena.used_bytes() - start;
}

Prefiller::Scratch::Scratch(Arena& arena, const Shape& shape, const ExpertSizes& sizes, int context,
                            int row_count)
    : rows(arena.take<RowInfo>(row_count)),
      activations(arena, shape, context, row_count),
      rounded(arena.take<Half>(static_cast<size_t>(row_count) *
                               std::max({shape.residual_width(), shape.stream_rank, shape.ngrams.width(),
                                         shape.attention.width(), shape.deltanet.value_width()}))),
      schedule(arena, shape, row_count),
      ring_half_bytes(sizes.slab_bytes),
      ring{arena.take<uint8_t>(ring_half_bytes), arena.take<uint8_t>(ring_half_bytes)} {}

Prefiller::HostSide::HostSide(Arena& arena, const Shape& shape, size_t row_count, size_t ngram_bytes)
    : rows(arena.take<RowInfo>(row_count)),
      ngram_rows(arena.take<uint8_t>(row_count * ngram_bytes)),
      chosen(arena.take<int>(row_count * shape.mixture.used)),
      schedule(arena.take<uint8_t>(bytes_of_layout<Schedule>(shape, row_count))) {}

Prefiller::Prefiller(const DeviceModel& model, Head& head, const SlabMemory& slabs, Residency& residency,
                     int most_rows, const CpuSet& reading_cpus)
    : model_(model),
      head_(head),
      slabs_(slabs),
      residency_(residency),
      reader_(reading_cpus, {}, 0),
      host_(model.shape(), most_rows, model.ngrams().token_bytes()),
      latest_choices_(model.shape().layers.size()) {}

size_t Prefiller::scratch_bytes(const Shape& shape, const ExpertSizes& sizes, int context, int rows) {
  return bytes_of_layout<Scratch>(shape, sizes, context, rows);
}

void Prefiller::read(std::span<const Row> chunk) {
  const int rows = static_cast<int>(chunk.size());
  Arena arena(slabs_.address(0));
  const Scratch scratch(arena, model_.shape(), residency_.cache().sizes(), model_.context(), rows);
  residency_.lend(arena.used_bytes());
  read_ngrams(chunk);
  describe_rows(chunk, host_.rows);
  copy_bytes(model_.gpu().queue(), scratch.rows, host_.rows, chunk.size() * sizeof(RowInfo));
  ChunkPass(*this, scratch, chunk).run();
  finish(model_.gpu().stream());
  count_uses(std::min(rows, kCountedRows));
}

void Prefiller::read_ngrams(std::span<const Row> chunk) {
  const NgramTable& table = model_.ngrams();
  if (table.token_bytes() == 0) return;
  reader_.run(chunk.size(), [&](size_t row) {
    table.read(chunk[row].text, host_.ngram_rows + row * table.token_bytes());
    return table.token_bytes();
  });
}

void Prefiller::count_uses(int rows) {
  const MixtureShape& mixture = model_.shape().mixture;
  for (int row = 0; row < rows; ++row) {
    for (int layer = 0; layer < std::ssize(latest_choices_); ++layer) {
      for (int place = 0; place < mixture.used; ++place) {
        residency_.cache().count_use(layer * mixture.experts +
                                     latest_choices_[layer][row * mixture.used + place]);
      }
    }
    residency_.age();
  }
}

}  // namespace strata::cuda
