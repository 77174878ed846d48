#include "engine/model/forward.h"

namespace strata::model {
namespace {

void read(const Input& input, Operations& pass) {
  if (input.hyper_connected()) {
    pass.read_streams(input.streams);
  } else {
    pass.read_normed(input.norm);
  }
}

void run_layer(const Layer& layer, Operations& pass) {
  if (layer.shape.ngrams) pass.add_ngrams(layer);
  read(layer.mixer_input, pass);
  if (layer.shape.recurrent) {
    pass.deltanet(layer);
  } else {
    pass.attention(layer);
  }
  read(layer.mixture_input, pass);
  pass.experts(layer);
}

// Several streams are handed on as they are, and a single one after its last norm.
Carried carried_state(const Input& output_input) {
  return output_input.hyper_connected() ? Carried::residual : Carried::input;
}

}  // namespace

std::optional<int> forward(const Weights& weights, Operations& pass, int first,
                           const std::function<bool(const Layer&)>& stops) {
  if (first == 0 && weights.embeds) pass.embed();
  for (const Layer& layer : std::span(weights.layers).subspan(first)) {
    if (stops(layer)) return layer.index;
    run_layer(layer, pass);
  }
  if (weights.output.empty()) return weights.layers.size();
  read(weights.output_input, pass);
  if (weights.draft) pass.keep_state(carried_state(weights.output_input));
  pass.read_out(weights.output);
  if (weights.draft) {
    pass.join_state(*weights.draft);
    read(weights.draft->layer.mixer_input, pass);
    pass.cache_keys(weights.draft->layer);
  }
  return std::nullopt;
}

void forward_draft_layer(const DraftLayer& draft, Operations& pass) {
  pass.join_state(draft);
  run_layer(draft.layer, pass);
  read(draft.output_input, pass);
  pass.keep_state(carried_state(draft.output_input));
  pass.read_out(draft.output);
}

}  // namespace strata::model
