#include "engine/backend/cuda/stage.h"

#include "engine/backend/cuda/expert_check.h"
#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/units.h"

namespace strata::cuda {
namespace {

using backend::expert_sizes;

// The last part takes all that is left, since the profile may have a draft layer or not.
std::span<const float> part_of_profile(std::span<const float> profile, const model::Shape& shape) {
  const size_t first = static_cast<size_t>(shape.first_layer) * shape.mixture.experts;
  const size_t count = static_cast<size_t>(shape.layer_count()) * shape.mixture.experts;
  if (profile.size() < first + count) return {};
  return profile.subspan(first, shape.has_output ? std::dynamic_extent : count);
}

}  // namespace

Stage::Stage(const Gpu& gpu, StagePlan plan, const Shared& shared, const Decoder* previous)
    : cpus_(shared.cpus),
      plan_(std::move(plan)),
      model_(gpu, plan_.model, shared.in_ram,
             {plan_.vram.context, shared.options.sequences, shared.options.kv}, plan_.ram, shared.load),
      slabs_(gpu.ordinal(), model_.expert_ram(), expert_sizes(plan_.model), plan_.vram.most_slabs),
      residency_(expert_sizes(plan_.model), {plan_.vram.chunk.scratch_slabs, plan_.vram.most_slabs},
                 plan_.ram, slabs_, cpus_.housekeeping,
                 part_of_profile(shared.options.use_profile, model_.shape())),
      pool_(plan_.vram, model_.sequence_memory(), residency_),
      copier_(model_, pool_, shared.checker, shared.run_jobs),
      head_(model_.shape().has_output ? std::optional<Head>(std::in_place, gpu, model_.shape())
                                      : std::nullopt),
      decoder_(model_, head(), slabs_, residency_, previous) {
  for (const std::string& note : plan_.vram.notes) log::warning("{}", note);
}

void Stage::load_experts(const model::LoadContext& load) {
  residency_.load_ram(
      [&](std::span<const backend::Placed> experts) { model_.expert_ram().load(experts, load); });
  compare_experts(model_);
}

backend::CpuExpertServer::Client Stage::as_client() const {
  const ExpertRam& ram = model_.expert_ram();
  return {{plan_.model, ram.address(0), residency_.ram(), ram.file()}, decoder_.mail()};
}

// The refill takes the link for a while, so it waits for a prompt's last window.
void Stage::prepare(std::span<const backend::Row> window) {
  for (const backend::Row& row : window) pool_.hold(row.sequence, row.position() + 1);
  const auto in_prompt = [](const backend::Row& row, const backend::Row& next) {
    return next.sequence == row.sequence && !next.draft;
  };
  if (!prefiller_->any_paused() && std::ranges::adjacent_find(window, in_prompt) == window.end())
    residency_.take_back();
}

backend::Division Stage::division() const {
  if (!model_.expert_ram().any_pinned()) return {0};
  if (pcie_only()) return {1};
  return placement_.pcie_frac ? backend::Division{*placement_.pcie_frac} : split_.division();
}

bool Stage::pcie_only() const { return model_.expert_ram().any_pinned() && placement_.pool_workers == 0; }

bool Stage::read(std::span<const backend::Row> chunk, const backend::Pause& pause) {
  return prefiller_->read(chunk,
                          {.quantized = quantized_prefill_,
                           .fused = fused_.on,
                           .prefetch_depth = prefetch_one().on ? 1 : 2,
                           .pcie_frac = division().pcie_frac,
                           .pcie_frac_is_set = pcie_only() || placement_.pcie_frac.has_value()},
                          pause);
}

uint8_t* Stage::borrow(size_t bytes) {
  if (bytes > residency_.mapped_bytes()) {
    throw Error(
        "this image needs {} of VRAM, and the expert cache can lend {}; send a smaller one, or raise "
        "vram-budget",
        format_bytes(bytes), format_bytes(residency_.mapped_bytes()));
  }
  prefiller_->vacate();
  residency_.lend(bytes);
  return slabs_.address(0);
}

Stage::CacheRoom Stage::cache_room() const {
  const uint64_t all = plan_.model.expert_bytes();
  const uint64_t bytes = std::min(all, plan_.vram.pool_bytes);
  return {ceil_div(residency_.cache().sizes().experts() * bytes, all), bytes};
}

void Stage::set_placement(const backend::Placement& placement) {
  placement_ = placement;
  // Every token uses all of a dense model's slices, so spare slots and swaps would only cost.
  if (model_.shape().mixture.used == model_.shape().mixture.experts) placement_.adapt_every = 0;
  if (prefiller_) prefiller_->vacate();
  residency_.place(placement_);
}

void Stage::set_prefill(const backend::ChunkPlan& chunk, bool fused, backend::CpuExpertServer& server) {
  if (!prefiller_ || chunk.pass_tokens != plan_.vram.chunk.pass_tokens) {
    residency_.set_scratch_slabs(chunk.scratch_slabs);
    prefiller_ =
        std::make_unique<Prefiller>(model_, head(), slabs_, residency_, server, chunk.pass_tokens, cpus_);
    if (!chunk.note.empty()) log::warning("{}", chunk.note);
  }
  plan_.vram.chunk = chunk;
  quantized_prefill_ = fused;
  fused_ = choose_fused(fused);
}

backend::BackendStatus Stage::status() const {
  const backend::VramPlan& plan = plan_.vram;
  backend::BackendStatus status{.device_name = model_.gpu().name(),
                                .notes = plan.notes,
                                .vram = plan.fixed,
                                .vram_budget_bytes = plan.budget_bytes,
                                .pcie_frac = division().pcie_frac,
                                .fused_prefill = fused_,
                                .prefetch_one = prefetch_one()};
  status.vram.push_back({backend::kStateMemoryName, model_.sequence_memory().bytes()});
  model_.expert_ram().describe(status);
  if (!plan.chunk.note.empty()) status.notes.push_back(plan.chunk.note);
  residency_.describe(status);
  status.cards = {{model_.gpu().ordinal(), status.device_name, model_.shape().first_layer,
                   model_.shape().all_layer_count(), status.vram, status.vram_budget_bytes, status.experts,
                   status.resident_experts, status.pcie_frac, status.expert_counts}};
  return status;
}

backend::Decision Stage::choose_fused(bool asked) const {
  if (!asked) return backend::Decision::from_setting(false);
  if (!has_fused_kernel(model_.gpu().launch())) return {false, "it needs an RTX 30 card or newer"};
  const int count = model_.shape().layer_count();
  const auto fusable = [](const model::ExpertTensors& layer) { return can_fuse(layer.layout.shapes); };
  const auto layers = std::ranges::count_if(std::span(plan_.model.experts()).first(count), fusable);
  if (layers == 0) return {false, "the experts' formats do not allow it"};
  return {true, fmt::format("in {} of {} layers", layers, count)};
}

backend::Decision Stage::prefetch_one() const {
  if (placement_.pf_prefetch_one) return backend::Decision::from_setting(*placement_.pf_prefetch_one);
  if (model_.gpu().compute_capability() == 86)
    return {true, "the default on SM86, where it was reported 2 to 6% faster"};
  return {false, "the default on this GPU"};
}

}  // namespace strata::cuda
