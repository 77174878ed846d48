// Everything of one card's part of a model that decoding and prefill share: its weights where the GPU can
// reach them, and the state of its sequences.
#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cuda/dense_weights.h"
#include "engine/backend/cuda/expert_ram.h"
#include "engine/backend/cuda/ram_weights.h"
#include "engine/backend/cuda/sequence_memory.h"
#include "engine/model/ngrams.h"

namespace strata::cuda {

// Throws an Error if the kernels cannot take the model's dimensions.
void require_gpu_support(const model::Model& model);

// Of the indexer's blocks, which the kernels need to be the same in all the layers that have one. Otherwise
// 0.
int block_tokens_of(const model::Shape& shape);

class DeviceModel {
 public:
  // Loads the dense weights. `gpu`, `model` and `in_ram` must outlive this.
  DeviceModel(const Gpu& gpu, const model::Model& model, const RamWeights& in_ram, StateSize size,
              std::vector<backend::RamSlab> expert_slabs, const model::LoadContext& load);

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] const model::Model& model() const { return model_; }
  [[nodiscard]] const model::Shape& shape() const { return model_.shape(); }
  [[nodiscard]] int context() const { return size_.context; }
  [[nodiscard]] int sequences() const { return size_.sequences; }

  [[nodiscard]] const model::Weights& weights() const { return dense_.weights; }
  [[nodiscard]] const RamWeights& in_ram() const { return in_ram_; }
  [[nodiscard]] const model::NgramTable& ngrams() const { return ngrams_; }
  [[nodiscard]] const double* rope_frequencies(const model::LayerShape& layer) const {
    return reinterpret_cast<const double*>(
        (layer.sliding ? sliding_rope_frequencies_ : rope_frequencies_).get());
  }
  [[nodiscard]] RotarySections rotary_sections() const {
    return in_ram_.tower ? in_ram_.tower->shape().sections : RotarySections();
  }
  [[nodiscard]] const LayerState& state(int layer) const { return sequences_.state().layers[layer]; }
  [[nodiscard]] SequenceMemory& sequence_memory() { return sequences_; }
  [[nodiscard]] const SequenceMemory& sequence_memory() const { return sequences_; }
  // Only enqueues.
  void keep_drafts(AcceptedDrafts kept) const;

  [[nodiscard]] const ExpertLayout& expert_layout(int layer) const { return model_.experts()[layer].layout; }
  [[nodiscard]] ExpertRam& expert_ram() { return expert_ram_; }
  [[nodiscard]] const ExpertRam& expert_ram() const { return expert_ram_; }

 private:
  const Gpu& gpu_;
  const model::Model& model_;
  const RamWeights& in_ram_;
  StateSize size_;
  ExpertRam expert_ram_;
  DenseWeights dense_;
  DeviceMemory rope_frequencies_;
  DeviceMemory sliding_rope_frequencies_;
  SequenceMemory sequences_;
  model::NgramTable ngrams_;
};

// What the host looks up for each row's token, as it is stored. It lies in mapped memory.
class TokenRows {
 public:
  TokenRows(Arena& arena, const DeviceModel& model, size_t rows);

  void look_up(std::span<const backend::Row> rows) const;
  // Where the caller puts the rows' n-grams.
  [[nodiscard]] uint8_t* ngram_bytes() const { return ngrams_; }

  [[nodiscard]] Matrix embeddings(int rows) const;
  [[nodiscard]] Matrix draft_embeddings(int rows) const;
  [[nodiscard]] Matrix ngrams(int rows) const;
  [[nodiscard]] const float* image_vectors() const { return image_vectors_; }  // null without a tower

 private:
  const DeviceModel& model_;
  uint8_t* embeddings_;
  uint8_t* draft_embeddings_;
  uint8_t* ngrams_;
  float* image_vectors_;
};

}  // namespace strata::cuda
