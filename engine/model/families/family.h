// What tells one model family from another: all that its files leave unsaid.
//
// A family is one file in this folder, which states its features, and one entry in the list in families.cpp.
// The defaults are those of Llama. docs/forward-pass.md has the formulas.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kernels/shapes.h"

namespace strata::model {

enum class Residual {
  plain,            // one stream, which each sub-layer reads through a norm
  hyper_connected,  // several streams
};

enum class RouterKind {
  none,               // one feed-forward network, which every token takes
  softmax_of_chosen,  // the best experts, weighed by a softmax over those alone
};

enum class SharedExpert {
  none,
  sigmoid_gated,  // weighed by the sigmoid of a router row of its own
  normed_apart,   // it, the router and the routed experts have their own norms, before and after
};

// Which values of a head RoPE rotates together.
enum class RopePairs {
  adjacent,  // 2i with 2i + 1
  halves,    // i with i + size / 2
};

enum class OutputGate { silu, sigmoid };

struct AttentionFeatures {
  bool normed_heads = false;  // each head's query and key have an RMS norm
  bool gated = false;         // each head's output is weighed by the sigmoid of as many more query values
  bool biases = false;        // a file may have one for each of the four projections
  RopePairs rope_pairs = RopePairs::adjacent;
  bool rope_factors = false;     // a file may have a divisor for each of RoPE's frequencies
  bool native_yarn = false;      // it was trained with YaRN, whose ramp is not rounded to whole pairs
  bool sinks = false;            // each head's softmax has one more score, which is a weight
  bool unscaled_scores = false;  // they are not divided by the root of the head's size
  bool normed_values = false;    // by an RMS norm without weights
  bool keys_as_values = false;   // a layer without a value matrix uses its key matrix
};

// Some layers of such a family attend only to a window of the last positions.
struct SlidingFeatures {
  int period;             // for files that do not say: every such layer attends to everything
  bool own_rope = false;  // YaRN and RoPE's factors leave the sliding layers alone
};

struct IndexerFeatures {
  int block_tokens;  // for files that do not say
};

// Most layers of such a family mix tokens with a gated DeltaNet, and only the others with attention.
struct DeltaNetFeatures {
  OutputGate output_gate;
  bool grouped_heads = false;  // the converter keeps the checkpoint's order, by key head
};

struct FeedForwardFeatures {
  std::string_view norm = "ffn_norm";                  // the tensor that norms its input
  std::string_view width_key = "feed_forward_length";  // the key that holds one expert's inner width
  RouterKind router = RouterKind::none;
  SharedExpert shared_expert = SharedExpert::none;
  Activation activation = Activation::swiglu;
  bool biases = false;         // on the router and on every expert's three matrices
  bool expert_scales = false;  // each routed expert's output has a factor
};

// The keys that hold a family's constant factors. An empty one means 1, and so does one that a file lacks.
struct ScaleKeys {
  std::string_view embedding;
  std::string_view residual;  // of what each sub-layer adds
  std::string_view logit_divisor;
  std::string_view logit_cap;  // for this one, no cap
};

struct Family {
  std::string_view name;  // general.architecture
  Residual residual = Residual::plain;
  AttentionFeatures attention;
  std::optional<SlidingFeatures> sliding;
  std::optional<IndexerFeatures> indexer;
  std::optional<DeltaNetFeatures> deltanet;
  FeedForwardFeatures feed_forward;
  ScaleKeys scales;
  bool widened_embedding = false;  // it is multiplied by the root of its width
  bool normed_results = false;     // each sub-layer's result has a norm
  bool layer_scales = false;       // a file may have a factor for the residual after each layer
  bool ngrams = false;             // a file may name layers that add hashed n-gram embeddings
  bool draft_layer = false;        // a file may have one
  bool images = false;             // it reads them, given its vision tower
};

// Null for a family that Strata does not run.
const Family* find_family(std::string_view name);

// For messages: "qwen4exp, qwen35moe, ...".
std::string family_names();

}  // namespace strata::model
