#include "engine/backend/cuda/prefiller.h"

#include "engine/backend/cuda/pass.h"
#include "kernels/cuda/elementwise.h"

namespace strata::cuda {
namespace {

// The end of a prompt tells which experts its answer will want. Earlier rows would have decayed away. With
// 8, the first 64 tokens of 35B at 10.5 GiB come 5% slower on an H200, and with all the rows no faster.
constexpr size_t kCountedRows = 256;

// While a chunk waits for its n-grams, it asks this often whether to pause.
constexpr std::chrono::milliseconds kDiskPollPeriod{10};

}  // namespace

class Prefiller::ChunkPass final : public Pass {
 public:
  ChunkPass(Prefiller& owner, const Scratch& scratch, ChunkExperts& experts,
            std::span<const backend::Row> chunk, Progress& progress)
      : Pass(owner.model_, owner.launch_, scratch.activations, {scratch.rows, static_cast<int>(chunk.size())},
             owner.host_.tokens),
        owner_(owner),
        experts_(experts),
        chunk_(chunk),
        progress_(progress) {}

  void read_out(const Matrix& output) override {
    for (size_t first = 0; first < chunk_.size();) {
      if (chunk_[first].readout == nullptr) {
        ++first;
        continue;
      }
      const auto window = chunk_.subspan(first, std::min<size_t>(kMaxWindow, chunk_.size() - first));
      owner_.head_->ask(window);
      const Operand vectors{.values = at_.input + first * shape_.width, .quantized = at_.quantized};
      convert_operand(launch_, vectors, window.size() * shape_.width);
      owner_.head_->enqueue(output, vectors, {rows_.info + first, static_cast<int>(window.size())});
      finish(launch_.stream);
      owner_.head_->deliver(window);
      first += window.size();
    }
  }

 private:
  [[nodiscard]] Operand operand(float* values) const override { return {values, at_.halves}; }

  void project(std::initializer_list<Projection> projections, const Operand& input) override {
    matmul(launch_, projections, input.halves, rows_.count, at_.unpacked);
  }

  void mix(const HyperConnection& connection, const Operand& normed) override {
    const auto& at = at_.streams;
    project({{connection.down, at.low_rank}, {connection.inject, at_.stream_gates}}, normed);
    silu_to_half(launch_, at.low_rank, 1.0F / static_cast<float>(shape_.streams),
                 chunk_.size() * shape_.stream_rank, at_.halves);
    project({{connection.up, at.gates}}, operand(at.low_rank));
    mix_streams(launch_, streams(), normed.values, at.gates, input());
  }

  [[nodiscard]] int rows_before(int position) const override {
    return rows_.count > kMaxWindow ? std::clamp(position - chunk_.front().position(), 0, rows_.count) : 0;
  }

  void await_ngrams(const model::Layer& /*layer*/) override {
    owner_.ngrams_.deliver(*progress_.ngrams, owner_.host_.tokens.ngram_bytes());
  }

  Operand run_deltanet(const model::Layer& layer, const DeltaNetInputs& inputs) override {
    const DeltaNetState& memory = model_.state(layer.index).deltanet;
    const Operand output = operand(at_.deltanet.heads);
    if (rows_.count <= kMaxWindow) {
      run_deltanet_window(launch_, shape_.deltanet, layer.deltanet, shape_.epsilon, rows_, inputs, memory,
                          output);
    } else {
      run_deltanet_chunk(launch_, shape_.deltanet, layer.deltanet, shape_.epsilon, rows_, inputs, memory,
                         at_.deltanet.spans, output);
    }
    return output;
  }

  [[nodiscard]] Strided shared_inner() const override { return {0, shape_.mixture.shared_width}; }

  void route(const model::Layer& /*layer*/, const Router& router) override {
    route_chunk(launch_, router, rows_.count, owner_.host_.chosen);
    record(owner_.routed_.get(), launch_.stream);
  }

  // What needs no choices comes first, since the host has yet to sort them.
  void run_experts(const model::Layer& layer, const Router& router) override {
    if (!layer.mixture.shared.gate.empty()) run_shared(layer.mixture.shared, router);
    experts_.quantize_input(layer.index);
    finish(owner_.routed_.get());
    const std::span chosen(owner_.host_.chosen, chunk_.size() * router.used);
    const backend::Choices choices(chosen, router.used, router.places(), router.experts);
    experts_.run(layer.index, choices);

    for (int expert = 0; expert < router.experts; ++expert)
      owner_.residency_.record_chunk(layer.index * router.experts + expert, choices.uses[expert]);
    const auto latest = chosen.last(progress_.latest_choices.size() * router.used);
    for (size_t i = 0; i < latest.size(); ++i)
      progress_.latest_choices[i / router.used].push_back(layer.index * router.experts + latest[i]);
  }

  void run_shared(const Expert& expert, const Router& router) {
    const auto& at = at_.experts;
    activate_to_half(launch_, shape_.mixture.activation, at.inner.gate, at.inner.up,
                     chunk_.size() * expert.gate.rows, at.halves);
    project({{expert.down, at_.results + static_cast<size_t>(router.used) * shape_.width,
              router.places() * shape_.width}},
            {.halves = at.halves});
  }

  Prefiller& owner_;

  ChunkExperts& experts_;
  std::span<const backend::Row> chunk_;
  Progress& progress_;
};

Prefiller::Scratch::Scratch(Arena& arena, const model::Shape& shape, int context, int row_count,
                            size_t ring_segment_bytes)
    : rows(arena.take<RowInfo>(size_t{2} * row_count)),
      activations(arena, shape, context, row_count, Activations::Use::chunk),
      experts(arena, shape, row_count, ring_segment_bytes) {}

Prefiller::HostSide::HostSide(Arena& arena, const DeviceModel& model, size_t row_count)
    : rows(arena.take<RowInfo>(size_t{2} * row_count)),
      tokens(arena, model, row_count),
      chosen(arena.take<int>(row_count * model.shape().mixture.used)),
      lists(arena.take<uint8_t>(bytes_of_layout<ChunkLists>(model.shape(), row_count))) {}

Prefiller::Prefiller(const DeviceModel& model, Head* head, SlabMemory& slabs, backend::Residency& residency,
                     backend::CpuExpertServer& server, int most_rows, const CpuPlan& cpus)
    : model_(model),
      head_(head),
      slabs_(slabs),
      residency_(residency),
      launch_(model.gpu().launch()),
      ring_(model, residency.ram(), slabs.upload_stream(), cpus.housekeeping),
      prefetch_(residency.cache(), residency.ram()),
      cpu_(model, launch_, residency.ram(), server),
      host_(model, most_rows),
      ngrams_(model.ngrams(), cpus.workers.empty() ? cpus.allowed : cpus.workers) {
  // Blocks that start early crowd onto the multiprocessors that are free first, which long kernels pay for.
  launch_.dependent_launch = false;
}

size_t Prefiller::scratch_bytes(const model::Shape& shape, const backend::ExpertSizes& sizes, int context,
                                int rows) {
  // A chunk as short as a window takes the window's kernels, which need more for each row.
  return std::max(bytes_of_layout<Scratch>(shape, context, rows, sizes.slab_bytes),
                  bytes_of_layout<Scratch>(shape, context, kMaxWindow, sizes.slab_bytes));
}

// For a long chunk the ring holds about a layer, so the link keeps working while the next mixer runs.
size_t Prefiller::ring_segment_bytes(int rows) const {
  const size_t slab_bytes = residency_.cache().sizes().slab_bytes;
  size_t bytes = slab_bytes * std::clamp(rows / 1024, 1, 3);
  while (bytes > slab_bytes &&
         bytes_of_layout<Scratch>(model_.shape(), model_.context(), rows, bytes) > residency_.mapped_bytes())
    bytes -= slab_bytes;
  return bytes;
}

Prefiller::Progress Prefiller::begin(std::span<const backend::Row> chunk) {
  Progress progress{.ngrams = ngrams_.begin(chunk)};
  progress.latest_choices.resize(std::min(chunk.size(), kCountedRows));
  return progress;
}

Prefiller::Scratch Prefiller::borrow_scratch(int rows, Progress& progress) {
  vacate();
  Arena arena(slabs_.address(0));
  const Scratch scratch(arena, model_.shape(), model_.context(), rows, ring_segment_bytes(rows));
  residency_.lend(arena.used_bytes());
  progress.residual = {reinterpret_cast<uint8_t*>(scratch.activations.residual),
                       sizeof(float) * rows * model_.shape().residual_width()};
  return scratch;
}

std::span<uint8_t> Prefiller::take_over(std::span<const backend::Row> chunk) {
  Progress progress = begin(chunk);
  borrow_scratch(static_cast<int>(chunk.size()), progress);
  return (paused_[chunk.front().sequence] = std::move(progress)).residual;
}

bool Prefiller::read(std::span<const backend::Row> chunk, const ChunkOptions& options,
                     const backend::Pause& pause) {
  const int sequence = chunk.front().sequence;
  auto paused = paused_.extract(sequence);
  Progress progress = paused ? std::move(paused.mapped()) : begin(chunk);
  const Scratch scratch = borrow_scratch(static_cast<int>(chunk.size()), progress);
  bool done = false;
  try {
    done = run(chunk, scratch, options, pause, progress);
  } catch (...) {  // The cache may take the scratch memory back at once.
    ring_.abandon();
    finish(launch_.stream);
    throw;
  }
  if (!done) ring_.abandon();
  if (!done || head_ == nullptr) paused_[sequence] = std::move(progress);
  return done;
}

bool Prefiller::run(std::span<const backend::Row> chunk, const Scratch& scratch, const ChunkOptions& options,
                    const backend::Pause& pause, Progress& progress) {
  const int first = progress.layer;
  ChunkExperts experts({model_, launch_, residency_, slabs_, ring_, prefetch_, cpu_, options,
                        scratch.activations, scratch.experts, host_.lists, static_cast<int>(chunk.size())},
                       first);
  host_.tokens.look_up(chunk);
  describe_rows(model_.shape(), chunk, host_.rows);
  copy_bytes(launch_, scratch.rows, host_.rows, 2 * chunk.size() * sizeof(RowInfo));
  if (const HostMemory moved = std::exchange(progress.moved_residual, {}); moved.size() > 0) {
    start_copy(progress.residual.data(), moved.data(), progress.residual.size(), launch_.stream);
    finish(launch_.stream);
  }

  ChunkPass pass(*this, scratch, experts, chunk, progress);
  const std::optional<int> stopped = pass.run(first, [&](const model::Layer& layer) {
    while (layer.shape.ngrams && !progress.ngrams->arrives_within(kDiskPollPeriod)) {
      if (pause()) return true;
    }
    return layer.index > first && pause();
  });
  progress.layer = stopped.value_or(model_.shape().layer_count());
  const bool done = progress.layer == model_.shape().layer_count();
  if (done) residency_.record_last_rows(std::exchange(progress.latest_choices, {}));
  finish(launch_.stream);
  return done;
}

void Prefiller::vacate() {
  for (auto& [sequence, progress] : paused_) {
    if (progress.residual.empty()) continue;
    progress.moved_residual = HostMemory(progress.residual.size());
    start_copy(progress.moved_residual.data(), progress.residual.data(), progress.residual.size(),
               launch_.stream);
    finish(launch_.stream);
    progress.residual = {};
  }
}

}  // namespace strata::cuda
