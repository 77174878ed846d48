// Everything of a model that decoding and prefill share: its weights where the GPU can reach them, and the
// state of its sequences.
#pragma once

#include "engine/cuda/gpu.h"
#include "engine/experts/store.h"
#include "engine/model/ngrams.h"
#include "kernels/cuda/convolution.h"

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
  Half* keys = nullptr;
  Half* values = nullptr;
  float* indexer_history = nullptr;
  Half* block_keys = nullptr;
};

struct SequenceState {
  SequenceState(Arena& arena, const Shape& shape, int context, int sequences);

  std::vector<LayerState> layers;
};

class DeviceModel {
 public:
  // Loads the weights. `gpu` must outlive this.
  DeviceModel(const Gpu& gpu, const Model& model, int context, int sequences, const WeightReader& reader);

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const Shape& shape() const { return model_.shape(); }
  [[nodiscard]] int context() const { return context_; }

  [[nodiscard]] const Weights& weights() const { return weights_; }
  [[nodiscard]] const Matrix& embedding() const { return embedding_; }  // in pinned RAM
  [[nodiscard]] const NgramTable& ngrams() const { return ngrams_; }
  [[nodiscard]] const double* rope_turns() const {
    return reinterpret_cast<const double*>(rope_turns_.get());
  }
  [[nodiscard]] const LayerState& state(int layer) const { return state_.layers[layer]; }

  [[nodiscard]] const ExpertStore& experts() const { return experts_; }
  // The GPU's address for a layer's experts in RAM.
  [[nodiscard]] const uint8_t* pinned_experts(int layer) const { return pinned_experts_[layer]; }

 private:
  const uint8_t* pin(const uint8_t* start, size_t bytes);

  const Gpu& gpu_;
  Model model_;
  int context_;
  DeviceMemory dense_;
  Weights weights_;
  DeviceMemory rope_turns_;
  OnDevice<SequenceState> state_;
  NgramTable ngrams_;
  HostMemory embedding_memory_;
  ExpertStore experts_;
  std::vector<Pinning> pinnings_;
  Matrix embedding_;
  std::vector<const uint8_t*> pinned_experts_;
};

}  // namespace strata::cuda
