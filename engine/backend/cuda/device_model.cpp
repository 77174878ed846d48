#include "engine/backend/cuda/device_model.h"

#include <numbers>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/hyper.h"
#include "kernels/cuda/routing.h"
#include "kernels/cuda/tile_plan.h"

namespace strata::cuda {
namespace {

DeviceMemory upload(const Gpu& gpu, const void* data, size_t bytes) {
  DeviceMemory memory = allocate_device(bytes);
  check(cudaMemcpyAsync(memory.get(), data, bytes, cudaMemcpyHostToDevice, gpu.stream()),
        "copy weights to the GPU");
  finish(gpu.stream());
  return memory;
}

DeviceMemory upload_rope_frequencies(const Gpu& gpu, const model::Model& model) {
  std::vector<double> frequencies = model.read_rope_frequencies();
  for (double& frequency : frequencies) frequency /= 2 * std::numbers::pi;
  return upload(gpu, frequencies.data(), frequencies.size() * sizeof(double));
}

}  // namespace

void require_gpu_support(const model::Model& model) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds)
      throw Error("{}: the GPU kernels cannot take {}; set device to cpu", model.files().path().string(),
                  problem);
  };
  const model::Shape& shape = model.shape();
  const model::Family& family = *shape.family;
  const model::FeedForwardFeatures& network = family.feed_forward;
  require(!family.sliding, "sliding-window attention");
  require(!family.attention.sinks, "attention sinks");
  require(!family.attention.normed_values, "normed values");
  require(!shape.deltanet.grouped_heads, "DeltaNet heads that are grouped by key head");
  require(network.router != model::RouterKind::none || shape.mixture.experts == 1,
          "a dense feed-forward network of this size");
  require(network.activation == Activation::swiglu, "activations other than SwiGLU");
  require(!network.biases && !network.expert_scales, "experts with biases or scales");
  require(network.shared_expert != model::SharedExpert::normed_apart, "a shared expert with its own norms");
  require(!family.normed_results && !family.layer_scales, "norms or scales after a layer");
  require(shape.scales.logit_cap == 0, "capped logits");
  require(attention_supports(shape.attention.head_size),
          fmt::format("attention heads of {} values", shape.attention.head_size));
  require(shape.deltanet.head_size == 0 || shape.deltanet.head_size == kDeltaNetHeadSize,
          fmt::format("DeltaNet heads of {} values", shape.deltanet.head_size));
  require(Router{shape.mixture.experts, shape.mixture.used}.fits(),
          fmt::format("{} of {} experts", shape.mixture.used, shape.mixture.experts));
  require(shape.indexer.heads <= kMostIndexerHeads && shape.indexer.head_size <= kMostIndexerSize,
          fmt::format("an indexer with {} heads of {} values", shape.indexer.heads, shape.indexer.head_size));
  require(shape.stream_rank <= kMostStreamRank,
          fmt::format("hyper-connections of rank {}", shape.stream_rank));
  for (const model::LayerShape& layer : shape.all_layers()) {
    require(layer.block_tokens == 0 || shape.indexer.budget_tokens / layer.block_tokens <= kMostChosenBlocks,
            fmt::format("an indexer that keeps {} tokens", shape.indexer.budget_tokens));
  }
  for (const auto& [tensor, matrix, paired] : model.matrices()) {
    require(tile_fits(matrix, paired ? 2 : 1),
            fmt::format("the rows of {}, of {} each", tensor, format_bytes(matrix.row_bytes())));
  }
}

DeviceModel::DeviceModel(const Gpu& gpu, const model::Model& model, StateSize size, model::LoadContext load,
                         uint64_t ram_bytes)
    : gpu_(gpu),
      model_(model),
      size_(size),
      expert_ram_(model_, ram_bytes),
      load_{std::move(load.cpus), std::move(load.progress),
            model.dense_bytes() + model.embedding_bytes() + expert_ram_.bytes()},
      dense_(upload(gpu, model.read_dense(load_).data(), model.dense_bytes())),
      weights_(model.dense_at(dense_.get())),
      rope_frequencies_(upload_rope_frequencies(gpu, model)),
      sequences_(gpu, shape(), size),
      ngrams_(model_),
      embedding_memory_(model.read_embedding(load_)),
      embedding_(model.embedding_at(embedding_memory_.data())),
      draft_embedding_(model.draft_embedding_at(embedding_memory_.data())) {}

void DeviceModel::keep_drafts(AcceptedDrafts kept) const {
  const SequenceState& state = sequences_.state();
  keep_deltanet_drafts(gpu_.launch(), shape().deltanet, state.all_deltanets, state.recurrent_layers, kept);
}

TokenRows::TokenRows(Arena& arena, const DeviceModel& model, size_t rows)
    : model_(model),
      embeddings_(arena.take<uint8_t>(rows * model.embedding().row_bytes())),
      draft_embeddings_(model.model().has_draft_embedding()
                            ? arena.take<uint8_t>(rows * model.draft_embedding().row_bytes())
                            : embeddings_),
      ngrams_(arena.take<uint8_t>(rows * model.ngrams().token_bytes())) {}

void TokenRows::look_up(std::span<const backend::Row> rows) const {
  const auto copy_rows = [&](const Matrix& table, uint8_t* to) {
    for (const backend::Row& row : rows) to = std::copy_n(table.row(row.token()), table.row_bytes(), to);
  };
  copy_rows(model_.embedding(), embeddings_);
  if (draft_embeddings_ != embeddings_) copy_rows(model_.draft_embedding(), draft_embeddings_);
}

Matrix TokenRows::embeddings(int rows) const {
  return {embeddings_, model_.embedding().format, model_.shape().width, rows};
}
Matrix TokenRows::draft_embeddings(int rows) const {
  return {draft_embeddings_, model_.draft_embedding().format, model_.shape().width, rows};
}
Matrix TokenRows::ngrams(int rows) const {
  return {ngrams_, model_.ngrams().format(), model_.shape().ngrams.width(), rows};
}

}  // namespace strata::cuda
