// Divides the unread part of a prompt into steps, and chooses after which of them to keep the state.
//
// The plan decides which kernels compute which positions, and so the logits' last bits. It therefore depends
// on nothing but these arguments: not on what else the prompt cache holds, nor on its limit.
#pragma once

#include <span>
#include <vector>

namespace strata {

struct Reading {
  int prompt_tokens = 0;
  int reused_tokens = 0;  // fewer than that
  int chunk_tokens = 0;
  bool keeps_states = false;         // the model has one, and the request uses the prompt cache
  std::span<const int> save_points;  // as in Request
};

struct PromptStep {
  int to = 0;            // it reads from where the last one ended, up to here
  bool prefill = false;  // or else a decode window
  bool keep = false;

  bool operator==(const PromptStep&) const = default;
};

std::vector<PromptStep> plan_reading(const Reading& reading);

}  // namespace strata
