#include "engine/backend/cuda/chunk_experts.h"

#include <algorithm>

#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/experts.h"

namespace strata::cuda {
namespace {

using backend::Range;

// From this many choices for the mean expert, so few go unused that waiting for the router costs more. On an
// H200 with 35B at 10.5 GiB, waiting is still 46% faster at 24 choices, and 12% faster at 48.
constexpr int kStreamingUses = 64;

ChunkLists lists_at(uint8_t* memory, const model::Shape& shape, int rows) {
  Arena arena(memory);
  return {arena, shape, static_cast<size_t>(rows)};
}

}  // namespace

int long_chunk_tokens(const model::Shape& shape) {
  return ceil_div(kStreamingUses * shape.mixture.experts, shape.mixture.used);
}

// At worst each expert is a round of its own, with two aligned arrays.
ChunkLists::ChunkLists(Arena& arena, const model::Shape& shape, size_t rows)
    : inputs(arena.take<int>(rows * shape.mixture.used)),
      outputs(arena.take<int>(rows * shape.mixture.used)),
      rounds(arena.take<uint8_t>((shape.mixture.experts + 1) * (2 * kLineBytes + sizeof(ExpertJob)) +
                                 rows * shape.mixture.used / kSmallBatchRows * sizeof(ExpertBatch))) {}

ChunkExpertScratch::ChunkExpertScratch(Arena& arena, const model::Shape& shape, int rows,
                                       size_t ring_segment_bytes)
    : lists(arena, shape, rows),
      input_pairs(arena.take<GroupPair>(static_cast<size_t>(rows) * group_pairs(shape.width))),
      input(take_quantized(arena, static_cast<size_t>(rows) * shape.width)),
      segment_bytes(ring_segment_bytes),
      ring(arena.take<uint8_t>(Ring::kSegments * segment_bytes)) {}

ChunkExperts::ChunkExperts(const Context& context, int first_layer)
    : at_(context),
      shape_(context.model.shape()),
      streams_(context.rows >= long_chunk_tokens(shape_)),
      host_(lists_at(context.mapped, shape_, context.rows)) {
  at_.ring.reset(at_.scratch.ring, at_.scratch.segment_bytes);
  const std::vector<int> all(shape_.mixture.experts, 1);
  for (int layer = first_layer; streams_ && layer < shape_.layer_count(); ++layer) {
    Plan& plan = planned_.emplace_back(order_experts(layer, all));
    request(plan, plan.unrequested(), {});
  }
}

void ChunkExperts::run(int layer, const backend::Choices& choices) {
  if (!streams_) return run_short(layer, choices);
  Plan& plan = planned_.front();
  upload_choices(plan, choices);
  compute(plan, plan.resident);
  for (const Round& round : plan.requested) {
    at_.ring.acquire();
    compute(plan, round);
    at_.ring.release();
  }
  planned_.pop_front();
}

// The link always has two rounds before it, and is given the next when one has arrived.
void ChunkExperts::run_short(int layer, const backend::Choices& choices) {
  Plan plan = order_experts(layer, choices.uses);
  take_prefetched(plan, choices.uses);
  upload_choices(plan, choices);
  const ChunkOptions& options = at_.options;
  const int absent = plan.shared.end - plan.resident.entries.end;
  if (options.pcie_frac_is_set)
    plan.shared.first =
        std::max<int>(plan.shared.first, plan.shared.end - std::lround(absent * (1 - options.pcie_frac)));
  const std::unique_lock has_cpu = at_.cpu.try_lock();
  if (!has_cpu) plan.shared.first = plan.shared.end;
  backend::MissQueue queue(plan.shared, options.pcie_frac, options.pcie_frac_is_set ? plan.shared.size() : 0);
  const auto keep_link_busy = [&] {
    while (plan.requested.size() < 2) {
      const Range entries = queue.take_for_link(at_.ring.most_experts(layer));
      if (entries.size() == 0) return;
      request(plan, entries, choices.uses);
    }
  };

  CpuShare::Layer on_cpu(
      at_.cpu, {layer, plan.order, plan.starts, at_.scratch.lists.inputs, at_.scratch.lists.outputs},
      at_.activations, queue);
  request(plan, plan.unrequested(), choices.uses);
  keep_link_busy();
  on_cpu.start();
  compute(plan, plan.resident);
  for (; !plan.requested.empty(); keep_link_busy()) {
    at_.ring.acquire();
    compute(plan, plan.requested.front());
    for (const auto& [slot, expert] : plan.requested.front().kept)
      copy_bytes(at_.launch, slot, expert, at_.model.expert_layout(layer).bytes);
    if (queue.left().size() > 0) at_.ring.await_arrival();
    at_.ring.release();
    plan.requested.pop_front();
  }
  if (!options.pcie_frac_is_set || options.pcie_frac == 1) prefetch(layer + 1);
  const int cpu_choices = on_cpu.finish();
  const int hits = plan.starts[plan.resident.entries.end];
  at_.residency.record_short_chunk(
      {.hits = static_cast<uint64_t>(hits),
       .pcie_misses = static_cast<uint64_t>(plan.starts.back() - hits - cpu_choices),
       .cpu_misses = static_cast<uint64_t>(cpu_choices)});
}

void ChunkExperts::prefetch(int layer) {
  if (layer == shape_.layer_count()) return;
  const auto is_pinned = [&](backend::Slot slot) {
    return at_.model.expert_ram().address_on_gpu(slot) != nullptr;
  };
  std::vector<Ring::Fetch> fetches;
  for (const backend::ExpertId id : at_.prefetch.choose(layer, at_.ring.most_experts(layer), is_pinned))
    fetches.push_back({id});
  if (fetches.empty()) return;
  for (size_t i = 0; const uint8_t* weights : at_.ring.request(layer, fetches))
    prefetched_[fetches[i++].expert] = weights;
}

void ChunkExperts::take_prefetched(Plan& plan, std::span<const int> uses) {
  if (prefetched_.empty()) return;
  Round& round = plan.requested.front();
  for (int entry = round.entries.first; const uint8_t* weights : round.weights) {
    const backend::Slot slot = at_.residency.admit_for_chunk(id_of(plan.layer, plan.order[entry++]), uses);
    if (slot != backend::kNoSlot) round.kept.emplace_back(at_.slabs.address(slot), weights);
  }
  at_.prefetch.observe(at_.ring.has_arrived(),
                       round.entries.size() / static_cast<double>(prefetched_.size()));
  prefetched_.clear();
}

// This depends on the chunk alone, since it decides an expert's arithmetic.
bool ChunkExperts::has_few_rows(int uses) const {
  return !streams_ && at_.options.quantized && uses <= kVectorsAtOnce;
}

// Experts with few rows come last in each of the three parts, and the fewer the later.
// Those suit the CPU best, since its time grows with the rows and the link's does not.
ChunkExperts::Plan ChunkExperts::order_experts(int layer, std::span<const int> uses) const {
  enum Kind { resident, resident_few, prefetched, prefetched_few, absent, disk_few, ram_few };
  std::vector<std::array<int, 3>> sorted;
  for (int expert = 0; expert < shape_.mixture.experts; ++expert) {
    if (uses[expert] == 0) continue;
    const bool few = has_few_rows(uses[expert]);
    const backend::ExpertId id = id_of(layer, expert);
    Kind kind = few ? resident_few : resident;
    if (prefetched_.contains(id)) {
      kind = few ? prefetched_few : prefetched;
    } else if (at_.residency.cache().slot_of(id) == backend::kNoSlot) {
      kind = !few ? absent : at_.residency.ram().slot_of(id) == backend::kNoSlot ? disk_few : ram_few;
    }
    sorted.push_back({kind, few ? -uses[expert] : 0, expert});
  }
  std::ranges::sort(sorted);

  Plan plan{.layer = layer};
  std::vector<const uint8_t*> arriving;
  for (const auto& [kind, fewness, expert] : sorted) {
    plan.order.push_back(expert);
    if (const backend::ExpertId id = id_of(layer, expert); kind <= resident_few) {
      plan.resident.weights.push_back(at_.slabs.address(at_.residency.cache().slot_of(id)));
    } else if (kind <= prefetched_few) {
      arriving.push_back(prefetched_.at(id));
    }
  }
  const int count = static_cast<int>(sorted.size());
  const int residents = static_cast<int>(plan.resident.weights.size());
  plan.resident.entries = {0, residents};
  if (!prefetched_.empty())
    plan.requested.push_back({{residents, residents + static_cast<int>(arriving.size())}, arriving});
  plan.shared = {count, count};
  for (int rows = 0; plan.shared.first > 0 && sorted[plan.shared.first - 1][0] == ram_few;
       --plan.shared.first) {
    rows += uses[plan.order[plan.shared.first - 1]];
    if (rows > backend::CpuExpertServer::kMostChunkRows) break;
  }
  return plan;
}

// Without `uses`, no expert is kept.
void ChunkExperts::request(Plan& plan, Range entries, std::span<const int> uses) const {
  for (const Range round : backend::divide_evenly(entries, at_.ring.most_experts(plan.layer))) {
    std::vector<Ring::Fetch> fetches;
    for (const int expert : std::span(plan.order).subspan(round.first, round.size())) {
      const backend::ExpertId id = id_of(plan.layer, expert);
      fetches.push_back(
          {id, uses.empty() ? nullptr : at_.slabs.address(at_.residency.admit_for_chunk(id, uses))});
    }
    plan.requested.push_back({round, at_.ring.request(plan.layer, fetches)});
  }
}

void ChunkExperts::upload_choices(Plan& plan, const backend::Choices& choices) {
  plan.starts = choices.sort(plan.order, host_.inputs, host_.outputs);
  copy_bytes(at_.launch, at_.scratch.lists.inputs, host_.inputs,
             host_.rounds - reinterpret_cast<uint8_t*>(host_.inputs));
  rounds_ = Arena(host_.rounds);
}

void ChunkExperts::quantize_input(int layer) const {
  const ChunkExpertScratch& scratch = at_.scratch;
  const Expert& shapes = at_.model.expert_layout(layer).shapes;
  float* input = at_.activations.input;
  if (at_.options.fused && can_fuse(shapes))
    quantize_pairs(at_.launch, shapes.gate, input, at_.rows, scratch.input_pairs);
  if (has_few_rows(1))
    convert_operand(at_.launch, {.values = input, .quantized = scratch.input},
                    static_cast<size_t>(at_.rows) * shape_.width);
}

void ChunkExperts::compute(const Plan& plan, const Round& round) {
  const ExpertLayout& layout = at_.model.expert_layout(plan.layer);
  const bool fused = at_.options.fused && can_fuse(layout.shapes);
  const int batch_rows = fused ? kFusedBatchRows : kBatchRows;
  const int places = expert_places(shape_);
  std::vector<ExpertBatch> batches;
  std::vector<ExpertJob> jobs;
  Range batched{plan.starts[round.entries.first], plan.starts[round.entries.first]};
  int most_job_rows = 0;
  for (int entry = round.entries.first; const uint8_t* weights : round.weights) {
    const int first = plan.starts[entry];
    const int count = plan.starts[++entry] - first;
    if (has_few_rows(count)) {
      ExpertUse& use = jobs.emplace_back(ExpertJob{.use = {.row_count = count}, .source = weights}).use;
      for (int i = 0; i < count; ++i) {
        use.rows[i] = host_.inputs[first + i];
        use.places[i] = host_.outputs[first + i] % places;
      }
      most_job_rows = std::max(most_job_rows, count);
      continue;
    }
    for (int done = 0; done < count; done += batch_rows)
      batches.push_back({weights, first + done, std::min(batch_rows, count - done)});
    batched.end += count;
  }
  if (batches.empty() && jobs.empty()) return;
  // The longest start first, so that the round does not end on one of them.
  std::ranges::sort(batches, std::greater{}, &ExpertBatch::count);
  const auto large = static_cast<int>(
      std::ranges::count_if(batches, [](const ExpertBatch& batch) { return batch.count > kSmallBatchRows; }));

  const auto on_gpu = [&]<class T>(T* mapped) {
    return reinterpret_cast<T*>(at_.scratch.lists.rounds +
                                (reinterpret_cast<uint8_t*>(mapped) - host_.rounds));
  };
  const size_t start = rounds_.used_bytes();
  auto* listed_batches = rounds_.take<ExpertBatch>(batches.size());
  auto* listed_jobs = rounds_.take<ExpertJob>(jobs.size());
  std::ranges::copy(batches, listed_batches);
  std::ranges::copy(jobs, listed_jobs);
  copy_bytes(at_.launch, on_gpu(host_.rounds + start), host_.rounds + start, rounds_.used_bytes() - start);

  if (const FusedBatches all{on_gpu(listed_batches), large, static_cast<int>(batches.size()) - large};
      !batches.empty())
    fused ? run_fused(layout, all) : run_unfused(layout, all, batched);
  if (jobs.empty()) return;
  run_experts(at_.launch,
              {.routed = layout,
               .activation = shape_.mixture.activation,
               .jobs = on_gpu(listed_jobs),
               .input = {.values = at_.activations.input, .quantized = at_.scratch.input},
               .inner = at_.activations.experts.inner,
               .outputs = at_.activations.results,
               .places = places},
              static_cast<int>(jobs.size()), most_job_rows);
}

void ChunkExperts::run_fused(const ExpertLayout& layout, const FusedBatches& batches) const {
  GroupPair* inner = at_.activations.experts.pairs;
  const ChunkLists& lists = at_.scratch.lists;
  fused_gate_up(at_.launch, layout, shape_.mixture.activation, batches, at_.scratch.input_pairs, lists.inputs,
                at_.options.prefetch_depth, inner);
  fused_down(at_.launch, layout, batches, inner, lists.outputs, at_.activations.results);
}

void ChunkExperts::run_unfused(const ExpertLayout& layout, const FusedBatches& batches, Range choices) const {
  const auto& [inner, halves, scores, shared_scores, pairs] = at_.activations.experts;
  const ChunkLists& lists = at_.scratch.lists;
  const auto& [gate, up, down] = layout.shapes;
  const auto [gate_bias, up_bias, down_bias] = layout.bias_offsets();
  const size_t width = shape_.mixture.width;
  const size_t start = choices.first * width;
  const GroupedProjection first[] = {{{gate, inner.gate}, 0, gate_bias, lists.inputs},
                                     {{up, inner.up}, layout.up_offset, up_bias, lists.inputs}};
  const GroupedProjection second[] = {
      {{down, at_.activations.results}, layout.down_offset, down_bias, nullptr, lists.outputs}};
  matmul_grouped(at_.launch, first, at_.activations.halves, batches.batches, batches.large + batches.small);
  activate_to_half(at_.launch, shape_.mixture.activation, inner.gate + start, inner.up + start,
                   choices.size() * width, halves + start);
  matmul_grouped(at_.launch, second, halves, batches.batches, batches.large + batches.small);
}

}  // namespace strata::cuda
