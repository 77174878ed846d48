// Everything of a model that decoding and prefill share: its weights where the GPU can reach them, and the
// state of its sequences.
#pragma once

#include "engine/cuda/gpu.h"
#include "engine/experts/store.h"
#include "engine/model/ngrams.h"
#include "kernels/cuda/convolution.h"
#include "kernels/cuda/quantized.h"

namespace strata::cuda {

// Throws an Error if the kernels cannot take the model's dimensions.
void require_gpu_support(const Model& model);

// The convolutions of a layer. Their shapes alone, without weights, size the histories.
Convolution deltanet_convolution(const Shape& shape, const float* weights = nullptr);
Convolution ngram_convolution(const Shape& shape, const float* weights = nullptr);
Convolution block_key_mean(const Shape& shape, const LayerShape& layer);

// Each array covers all the sequences. Those that a layer does not need are null.
struct LayerState {
  float* ngram_history = nullptr;
  float* qkv_history = nullptr;
  float* recurrent = nullptr;
  HeadStore keys;
  HeadStore values;
  float* indexer_history = nullptr;
  Half* block_keys = nullptr;
};

struct StateSize {
  int context;
  int sequences;
  KvFormat kv;
};

struct SequenceState {
  SequenceState(Arena& arena, const Shape& shape, StateSize size);

  std::vector<LayerState> layers;
};

class DeviceModel {
 public:
  // Loads the weights, or throws an Error if the RAM is too little. `gpu` must outlive this.
  DeviceModel(const Gpu& gpu, const Model& model, StateSize size, const WeightReader& reader,
              uint64_t available_ram);

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const Shape& shape() const { return model_.shape(); }
  [[nodiscard]] int context() const { return context_; }

  [[nodiscard]] const Weights& weights() const { return weights_; }
  [[nodiscard]] const Matrix& embedding() const { return embedding_; }  // in RAM
  [[nodiscard]] const NgramTable& ngrams() const { return ngrams_; }
  [[nodiscard]] const double* rope_turns() const {
    return reinterpret_cast<const double*>(rope_turns_.get());
  }
  [[nodiscard]] const LayerState& state(int layer) const { return state_.layers[layer]; }

  [[nodiscard]] const ExpertStore& experts() const { return experts_; }
  // Whether the GPU can read the experts in RAM. If so, its address for those of a layer, and otherwise null.
  [[nodiscard]] bool pinned() const { return why_not_pinned_.empty(); }
  [[nodiscard]] const std::string& why_not_pinned() const { return why_not_pinned_; }
  [[nodiscard]] const uint8_t* pinned_experts(int layer) const {
    return pinned() ? pinned_experts_[layer] : nullptr;
  }

 private:
  void pin_experts();

  const Gpu& gpu_;
  Model model_;
  int context_;
  std::string why_not_pinned_;
  DeviceMemory dense_;
  Weights weights_;
  DeviceMemory rope_turns_;
  OnDevice<SequenceState> state_;
  NgramTable ngrams_;
  HostMemory embedding_memory_;
  Matrix embedding_;
  ExpertStore experts_;
  std::vector<Pinning> pinnings_;
  std::vector<const uint8_t*> pinned_experts_;
};

// What the host looks up for each row's token, as it is stored. It lies in mapped memory.
class TokenRows {
 public:
  TokenRows(Arena& arena, const DeviceModel& model, size_t rows);

  // For the last token of `text`. Threads may read different rows at once.
  void read(size_t row, std::span<const Token> text) const;

  [[nodiscard]] Matrix embeddings(int rows) const;
  [[nodiscard]] Matrix ngrams(int rows) const;

 private:
  const DeviceModel& model_;
  uint8_t* embeddings_;
  uint8_t* ngrams_;
};

}  // namespace strata::cuda
