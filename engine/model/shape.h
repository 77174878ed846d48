// A model's dimensions, read from its file and checked, so that no kernel has to.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/model/families/family.h"
#include "engine/model/gguf/gguf.h"
#include "engine/model/rope.h"
#include "kernels/shapes.h"
#include "kernels/token.h"

namespace strata::model {

// A dense feed-forward network is cut into slices of its inner width, so that VRAM, the link and the CPU can
// share a layer. They are its experts: all are chosen, in order, with weight 1.
struct MixtureShape {
  int experts = 1;
  int used = 1;
  int width = 0;
  int shared_width = 0;  // 0 without a shared expert
  Activation activation = Activation::swiglu;
};

// The hashed n-gram embeddings. A token looks up one row of the table for each head.
struct NgramShape {
  int length = 0;  // of the longest n-gram, and the convolution's dilation; 0 in a model without them
  int row_width = 0;
  int conv_taps = 0;
  Token boundary = 0;  // hides the tokens before it
  std::vector<uint64_t> multipliers;
  std::vector<uint64_t> head_sizes;
  std::vector<uint64_t> head_offsets;

  [[nodiscard]] int heads() const { return static_cast<int>(head_sizes.size()); }
  [[nodiscard]] int width() const { return heads() * row_width; }
};

struct LayerShape {
  bool recurrent = false;  // DeltaNet rather than attention
  int block_tokens = 0;    // positions in one of the indexer's blocks; 0 attends to everything
  bool ngrams = false;
  bool sliding = false;  // its attention has a window
};

// See ScaleKeys.
struct Scales {
  float embedding = 1;
  float residual = 1;
  float logit_divisor = 1;
  float logit_cap = 0;  // 0 without one
};

struct Shape {
  const Family* family = nullptr;
  int blocks = 0;  // in the file: the layers, and any draft layers after them
  int width = 0;
  int vocabulary = 0;
  int trained_context = 0;  // with what YaRN adds
  float epsilon = 0;
  int streams = 1;      // of the residual, each `width` wide
  int stream_rank = 0;  // of the hyper-connections; 0 in a model without them
  Scales scales;
  AttentionShape attention;
  AttentionShape sliding_attention;  // of the sliding layers; its window is 0 in a model without them
  std::optional<Yarn> yarn;
  IndexerShape indexer;
  DeltaNetShape deltanet;
  MixtureShape mixture;
  NgramShape ngrams;
  std::vector<LayerShape> layers;
  std::optional<LayerShape> draft;  // the draft layer, which has the other layers' dimensions
  std::vector<std::string> notes;   // for the status: what was repaired or left out
  // These two differ only in a Model::part.
  int first_layer = 0;  // the block in the file that is layers[0]
  bool has_output = true;

  [[nodiscard]] int residual_width() const { return streams * width; }
  [[nodiscard]] int layer_count() const { return static_cast<int>(layers.size()); }
  [[nodiscard]] const AttentionShape& attention_of(const LayerShape& layer) const {
    return layer.sliding ? sliding_attention : attention;
  }
  // Such a layer has neither YaRN nor the file's RoPE factors.
  [[nodiscard]] bool has_own_rope(const LayerShape& layer) const {
    return layer.sliding && family->sliding && family->sliding->own_rope;
  }
  [[nodiscard]] std::optional<Yarn> yarn_of(const LayerShape& layer) const;

  // The main layers, and then the draft layer.
  [[nodiscard]] std::vector<LayerShape> all_layers() const;
  [[nodiscard]] int all_layer_count() const { return layer_count() + (draft ? 1 : 0); }
};

// Throws an Error for an unsupported architecture, for dimensions that make no sense, and for any key that
// would change the arithmetic in a way that Strata lacks. It leaves `draft` empty.
// `yarn_factor` is the setting, which replaces the file's.
Shape read_shape(const gguf::Files& files, std::optional<double> yarn_factor = {});

// Whether the file says that its last block is a draft layer.
bool declares_draft_layer(const gguf::Files& files);

// The draft layer in `draft`, which may be the same files as `model`, whose shape is `shape`. Throws an Error
// if there is none, or if it was made for another model.
LayerShape read_draft_shape(const gguf::Files& draft, const gguf::Files& model, const Shape& shape);

}  // namespace strata::model
