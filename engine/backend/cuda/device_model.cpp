#include "engine/backend/cuda/device_model.h"

#include <numbers>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/decode_plan.h"
#include "kernels/cuda/hyper.h"
#include "kernels/cuda/routing.h"

namespace strata::cuda {
namespace {

DeviceMemory upload(const Gpu& gpu, const void* data, size_t bytes) {
  DeviceMemory memory = allocate_device(bytes);
  check(cudaMemcpyAsync(memory.get(), data, bytes, cudaMemcpyHostToDevice, gpu.stream()),
        "copy weights to the GPU");
  finish(gpu.stream());
  return memory;
}

DeviceMemory upload_rope_frequencies(const Gpu& gpu, const model::Model& model, bool sliding) {
  if (sliding && !model.shape().family->sliding) return {};
  std::vector<double> frequencies = model.read_rope_frequencies({.sliding = sliding});
  for (double& frequency : frequencies) frequency /= 2 * std::numbers::pi;
  return upload(gpu, frequencies.data(), frequencies.size() * sizeof(double));
}

}  // namespace

int block_tokens_of(const model::Shape& shape) {
  return std::ranges::max(shape.all_layers(), {}, &model::LayerShape::block_tokens).block_tokens;
}

void require_gpu_support(const model::Model& model) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds)
      throw Error("{}: the GPU kernels cannot take {}; set device to cpu", model.files().path().string(),
                  problem);
  };
  const model::Shape& shape = model.shape();
  require(shape.deltanet.head_size == 0 || shape.deltanet.head_size == kDeltaNetHeadSize,
          fmt::format("DeltaNet heads of {} values", shape.deltanet.head_size));
  require(Router{shape.mixture.experts, shape.mixture.used}.fits(),
          fmt::format("{} of {} experts", shape.mixture.used, shape.mixture.experts));
  require(shape.indexer.heads <= kMostIndexerHeads && shape.indexer.head_size <= kMostIndexerSize,
          fmt::format("an indexer with {} heads of {} values", shape.indexer.heads, shape.indexer.head_size));
  require(shape.stream_rank == 0 || (shape.stream_rank <= kMostStreamRank && shape.width <= kMostStreamWidth),
          fmt::format("hyper-connections of rank {} and width {}", shape.stream_rank, shape.width));
  for (const model::LayerShape& layer : shape.all_layers()) {
    const int head_size = shape.attention_of(layer).head_size;
    require(layer.recurrent || attention_supports(head_size),
            fmt::format("attention heads of {} values", head_size));
    require(layer.block_tokens == 0 || layer.block_tokens == block_tokens_of(shape),
            "indexers with blocks of several sizes");
    require(layer.block_tokens == 0 || shape.indexer.budget_tokens / layer.block_tokens <= kMostChosenBlocks,
            fmt::format("an indexer that keeps {} tokens", shape.indexer.budget_tokens));
  }
  for (const auto& [tensor, matrix] : model.matrices()) {
    require(decode_supports(matrix),
            fmt::format("the rows of {}, of {} each", tensor, format_bytes(matrix.row_bytes())));
  }
}

DeviceModel::DeviceModel(const Gpu& gpu, const model::Model& model, const RamWeights& in_ram, StateSize size,
                         std::vector<backend::RamSlab> expert_slabs, const model::LoadContext& load)
    : gpu_(gpu),
      model_(model),
      in_ram_(in_ram),
      size_(size),
      expert_ram_(model, std::move(expert_slabs)),
      dense_(gpu, model, load),
      rope_frequencies_(upload_rope_frequencies(gpu, model, false)),
      sliding_rope_frequencies_(upload_rope_frequencies(gpu, model, true)),
      sequences_(gpu, shape(), size),
      ngrams_(model) {}

void DeviceModel::keep_drafts(AcceptedDrafts kept) const {
  const SequenceState& state = sequences_.state();
  keep_deltanet_drafts(gpu_.launch(), shape().deltanet, state.all_deltanets, state.recurrent_layers, kept);
}

TokenRows::TokenRows(Arena& arena, const DeviceModel& model, size_t rows)
    : model_(model),
      embeddings_(arena.take<uint8_t>(rows * model.in_ram().embedding.row_bytes())),
      draft_embeddings_(model.model().has_draft_embedding()
                            ? arena.take<uint8_t>(rows * model.in_ram().draft_embedding.row_bytes())
                            : embeddings_),
      ngrams_(arena.take<uint8_t>(rows * model.ngrams().token_bytes())),
      image_vectors_(model.in_ram().tower ? arena.take<float>(rows * model.shape().width) : nullptr) {}

void TokenRows::look_up(std::span<const backend::Row> rows) const {
  if (!model_.weights().embeds && !model_.shape().draft) return;
  const auto copy_rows = [&](const Matrix& table, uint8_t* to) {
    for (const backend::Row& row : rows) to = std::copy_n(table.row(row.token()), table.row_bytes(), to);
  };
  copy_rows(model_.in_ram().embedding, embeddings_);
  if (draft_embeddings_ != embeddings_) copy_rows(model_.in_ram().draft_embedding, draft_embeddings_);
  const size_t width = model_.shape().width;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].image_vector == nullptr) continue;
    if (image_vectors_ == nullptr) throw Error("the model has no vision tower");
    std::copy_n(rows[i].image_vector, width, image_vectors_ + i * width);
  }
}

Matrix TokenRows::embeddings(int rows) const {
  return {embeddings_, model_.in_ram().embedding.format, model_.shape().width, rows};
}
Matrix TokenRows::draft_embeddings(int rows) const {
  return {draft_embeddings_, model_.in_ram().draft_embedding.format, model_.shape().width, rows};
}
Matrix TokenRows::ngrams(int rows) const {
  return {ngrams_, model_.ngrams().format(), model_.shape().ngrams.width(), rows};
}

}  // namespace strata::cuda
