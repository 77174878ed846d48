#include "engine/backend/cuda/stage_plan.h"

#include "engine/backend/cuda/prefiller.h"
#include "engine/backend/cuda/step_buffers.h"
#include "engine/backend/expert_cache/layer_split.h"
#include "engine/backend/limits.h"
#include "engine/backend/ram_budget.h"

namespace strata::cuda {
namespace {

using backend::BackendOptions;
using backend::expert_sizes;

uint64_t state_bytes(const model::Shape& shape, const BackendOptions& options, int context) {
  return StateNeeds::of(shape, {context, options.sequences, options.kv}).pages.most_bytes({&context, 1});
}

// A card that is named several times gives each stage an equal part.
backend::VramNeeds vram_needs(const Gpu& gpu, const model::Model& model, const BackendOptions& options) {
  const model::Shape& shape = model.shape();
  const backend::ExpertSizes sizes = expert_sizes(model);
  const BackendOptions state{.sequences = options.sequences, .kv = options.kv};
  return {.context_bytes = gpu.context_bytes(),
          .free_bytes = gpu.free_bytes() / std::ranges::count(options.device.ordinals, gpu.ordinal()),
          .dense_bytes = model.dense_bytes(),
          .slab_bytes = sizes.slab_bytes,
          .trained_context = shape.trained_context,
          .state_bytes = [=](int context) { return state_bytes(shape, state, context); },
          .step_bytes =
              [=](int context) {
                return bytes_of_layout<DeviceBuffers>(shape, sizes, context) +
                       (shape.has_output ? Head::device_bytes(shape.vocabulary) : 0) +
                       StateNeeds::of(shape, {context, state.sequences, state.kv}).fixed_bytes;
              },
          .scratch_bytes = [=](int context,
                               int chunk) { return Prefiller::scratch_bytes(shape, sizes, context, chunk); }};
}

std::vector<int> layer_counts(std::span<const Gpu> gpus, const model::Model& model,
                              const BackendOptions& options) {
  const model::Shape& shape = model.shape();
  if (gpus.size() == 1) return {shape.layer_count()};
  if (!options.layer_split.empty()) return backend::split_layers(shape.layer_count(), options.layer_split);

  std::vector<std::string> notes;
  const int context = backend::wanted_context(options.context, shape.trained_context, notes);
  std::vector<backend::LayerNeeds> layers;
  for (int layer = 0; layer < shape.layer_count(); ++layer) {
    const model::Model part = model.part(layer, layer + 1);
    layers.push_back({part.dense_bytes(), state_bytes(part.shape(), options, context), part.expert_bytes()});
  }
  std::vector<backend::Card> cards;
  for (const Gpu& gpu : gpus) {
    const backend::VramNeeds needs = vram_needs(gpu, model, options);
    cards.push_back({backend::room_for_layers(needs, options.vram_budget(cards.size()), context),
                     gpu.vram_speed(), gpu.measure_link()});
  }
  return backend::split_layers(layers, static_cast<double>(shape.mixture.used) / shape.mixture.experts,
                               cards);
}

// The dense weights pass through RAM before the experts take it.
void plan_ram(std::span<StagePlan> stages, const model::Model& model, const BackendOptions& options) {
  const uint64_t budget_bytes = std::min(options.ram_bytes, available_ram_bytes());
  const uint64_t other_bytes = model.embedding_bytes() + (options.tower ? options.tower->bytes() : 0) +
                               stages.size() * kGpuWorkingRamBytes;
  std::vector<backend::ExpertBytes> experts;
  for (const StagePlan& stage : stages) {
    experts.push_back(
        {backend::plan_ram_slabs(expert_sizes(stage.model), UINT64_MAX).back().end(), stage.vram.pool_bytes});
  }
  const std::vector<uint64_t> parts =
      backend::divide_ram(budget_bytes - std::min(budget_bytes, other_bytes), experts);
  uint64_t expert_bytes = 0;
  uint64_t dense_bytes = 0;
  for (size_t i = 0; i < stages.size(); ++i) {
    stages[i].ram = backend::plan_ram_slabs(expert_sizes(stages[i].model), parts[i]);
    stages[i].vram.experts_on_disk = stages[i].ram.back().end() < experts[i].all;
    stages[i].vram.chunk = backend::plan_chunk(stages[i].needs, stages[i].vram, options.prefill_chunk);
    expert_bytes += stages[i].ram.back().end();
    dense_bytes = std::max(dense_bytes, stages[i].model.dense_bytes());
  }
  backend::require_ram(other_bytes + std::max(expert_bytes, dense_bytes), budget_bytes);
}

}  // namespace

std::vector<StagePlan> plan_stages(std::span<const Gpu> gpus, const model::Model& model,
                                   const BackendOptions& options) {
  std::vector<model::Model> parts;
  std::vector<backend::VramNeeds> needs;
  for (int first = 0; const int count : layer_counts(gpus, model, options)) {
    parts.push_back(model.part(first, first + count));
    needs.push_back(vram_needs(gpus[needs.size()], parts.back(), options));
    first += count;
  }
  const std::vector<backend::VramPlan> plans = backend::plan_cards(needs, options);
  std::vector<StagePlan> stages;
  stages.reserve(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) stages.push_back({parts[i], needs[i], plans[i]});
  plan_ram(stages, model, options);
  return stages;
}

}  // namespace strata::cuda
