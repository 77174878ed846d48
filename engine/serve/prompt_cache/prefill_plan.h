// Divides the uncached part of a prompt into steps, and chooses after which of them to save the recurrent
// state.
//
// The plan decides which kernels compute which positions, and so the logits' last bits. It therefore depends
// on nothing but these arguments: not on what else the prompt cache holds, nor on its limit.
#pragma once

#include <span>
#include <vector>

namespace strata::serve {

struct PrefillInputs {
  int prompt_tokens = 0;
  int reused_tokens = 0;  // fewer than prompt_tokens
  int chunk_tokens = 0;
  bool keeps_states = false;         // the model is recurrent, and the request uses the prompt cache
  std::span<const int> save_points;  // as in Request
  int chunks_at_once = 1;            // as in Backend; it moves no chunk's ends
};

struct PrefillStep {
  int to = 0;             // the step covers the positions from the end of the one before up to here
  bool is_chunk = false;  // for Backend::prefill; otherwise a window, for Backend::decode
  bool save_state = false;

  bool operator==(const PrefillStep&) const = default;
};

std::vector<PrefillStep> plan_prefill(const PrefillInputs& inputs);

}  // namespace strata::serve
