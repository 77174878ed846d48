// The coarse operations that the forward pass is made of, and the weights that they take.
#pragma once

#include <optional>
#include <vector>

#include "engine/model/shape.h"

namespace strata::model {

// How a mixer or the experts take their input from the residual: by `norm` in a model with one stream,
// by `streams` in one with several.
struct Input {
  const float* norm = nullptr;
  HyperConnection streams;

  [[nodiscard]] bool hyper_connected() const { return !streams.down.empty(); }
};

struct Mixture {
  Matrix router;         // empty in a dense model
  Expert shared;         // empty without a shared expert
  Matrix shared_router;  // one row, whose sigmoid weighs the shared expert; without it the weight is 1
  // Each of the rest is null in a model without it.
  const float* router_bias = nullptr;
  const float* expert_scales = nullptr;  // by expert: a factor for its weight, after the softmax
  // With these the router and the shared expert do not take the input, but the residual through their norms.
  const float* router_norm = nullptr;
  const float* shared_norm = nullptr;
  // For the routed experts' sum and the shared expert's result, before the two are added.
  const float* routed_result_norm = nullptr;
  const float* shared_result_norm = nullptr;
};

// A layer's weights other than its routed experts. The parts that `shape` rules out are empty.
struct Layer {
  int index = 0;
  LayerShape shape;
  NgramMixer ngrams;
  Input mixer_input;
  DeltaNet deltanet;
  Attention attention;
  Indexer indexer;
  Input mixture_input;
  Mixture mixture;
  // Each null in a model without it.
  const float* mixer_result_norm = nullptr;
  const float* mixture_result_norm = nullptr;
  const float* scale = nullptr;  // one factor for the residual, once the experts have added to it
};

// One more attention layer, which predicts the token after next from a position's state and the next token.
struct DraftLayer {
  const float* token_norm = nullptr;
  const float* state_norm = nullptr;
  Matrix join;
  Layer layer;  // its index follows the model's last
  Input output_input;
  Matrix output;
};

struct Weights {
  bool embeds = true;  // A later Model::part starts from the residual of the one before.
  std::vector<Layer> layers;
  Input output_input;
  Matrix output;  // empty in a part before the last
  std::optional<DraftLayer> draft;
};

// What a position hands to the draft layer as its state.
enum class Carried { residual, input };

// A back end implements these for the rows that it is working on, and fuses them as it likes. Between
// calls it holds the residual and the current input.
class Operations {
 public:
  // Every stream of the residual becomes the token's embedding, times its scale.
  virtual void embed() = 0;
  virtual void add_ngrams(const Layer& layer) = 0;

  // These two make the input. `read_streams` also decides how much of the next result each stream gets.
  virtual void read_normed(const float* norm) = 0;
  virtual void read_streams(const HyperConnection& connection) = 0;

  // Each of these adds its result for the input to the residual, after any result norm and times the residual
  // scale.
  virtual void deltanet(const Layer& layer) = 0;
  virtual void attention(const Layer& layer) = 0;
  virtual void experts(const Layer& layer) = 0;

  // Multiplies the input by `output`, caps the logits if the model does, and serves the rows' readouts.
  virtual void read_out(const Matrix& output) = 0;

  // The rest serve the draft layer. This one remembers each row's state, for the row that follows it.
  virtual void keep_state(Carried state) = 0;
  // The residual becomes the join of the row's token with the state before it. From here on, attention
  // counts a row as standing at that state's position, one lower. A row at position 0 then adds nothing.
  virtual void join_state(const DraftLayer& draft) = 0;
  // All that `attention` leaves for later rows, without its result.
  virtual void cache_keys(const Layer& layer) = 0;

 protected:
  ~Operations() = default;
};

}  // namespace strata::model
