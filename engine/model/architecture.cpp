#include "engine/model/architecture.h"

namespace strata {
namespace {

void mix_tokens(const Layer& layer, Operations& step) {
  if (layer.shape.recurrent) {
    step.deltanet(layer);
  } else {
    step.attention(layer);
  }
}

void hyper_connected_layer(const Layer& layer, Operations& step) {
  if (layer.shape.ngrams) step.add_ngrams(layer);
  step.read_streams(layer.mixer_input.streams);
  mix_tokens(layer, step);
  step.read_streams(layer.mixture_input.streams);
  step.experts(layer);
}

void run_hyper_connected(const Weights& weights, Operations& step) {
  step.embed();
  for (const Layer& layer : weights.layers) hyper_connected_layer(layer, step);
  if (weights.draft) step.keep_state(Carried::residual);
  step.read_streams(weights.output_input.streams);
  step.read_out(weights.output);
  if (!weights.draft) return;
  step.join_state(*weights.draft);
  step.read_streams(weights.draft->layer.mixer_input.streams);
  step.cache_keys(weights.draft->layer);
}

void guess_hyper_connected(const DraftLayer& draft, Operations& step) {
  step.join_state(draft);
  hyper_connected_layer(draft.layer, step);
  step.keep_state(Carried::residual);
  step.read_streams(draft.output_input.streams);
  step.read_out(draft.output);
}

void plain_layer(const Layer& layer, Operations& step) {
  step.read_normed(layer.mixer_input.norm);
  mix_tokens(layer, step);
  step.read_normed(layer.mixture_input.norm);
  step.experts(layer);
}

void run_plain(const Weights& weights, Operations& step) {
  step.embed();
  for (const Layer& layer : weights.layers) plain_layer(layer, step);
  step.read_normed(weights.output_input.norm);
  if (weights.draft) step.keep_state(Carried::input);
  step.read_out(weights.output);
  if (!weights.draft) return;
  step.join_state(*weights.draft);
  step.read_normed(weights.draft->layer.mixer_input.norm);
  step.cache_keys(weights.draft->layer);
}

void guess_plain(const DraftLayer& draft, Operations& step) {
  step.join_state(draft);
  plain_layer(draft.layer, step);
  step.read_normed(draft.output_input.norm);
  step.keep_state(Carried::input);
  step.read_out(draft.output);
}

constexpr Architecture kArchitectures[] = {
    // Qwen3.8-Flash-Next
    {.name = "qwen4exp",
     .run = run_hyper_connected,
     .guess = guess_hyper_connected,
     .routed = true,
     .hybrid = true,
     .hyper_connected = true,
     .normed_heads = true},
    // Qwen3.5- and Qwen3.6-35B-A3B
    {.name = "qwen35moe",
     .run = run_plain,
     .guess = guess_plain,
     .routed = true,
     .hybrid = true,
     .normed_heads = true,
     .mixture_norm = "post_attention_norm"},
    // Qwen3-30B-A3B
    {.name = "qwen3moe", .run = run_plain, .routed = true, .normed_heads = true},
    // SmolLM2
    {.name = "llama", .run = run_plain, .adjacent_pairs = true},
};

}  // namespace

const Architecture* find_architecture(std::string_view name) {
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return &architecture;
  }
  return nullptr;
}

std::string architecture_names() {
  std::string names;
  for (const Architecture& architecture : kArchitectures) {
    names.append(names.empty() ? "" : ", ").append(architecture.name);
  }
  return names;
}

}  // namespace strata
