// The sampling parameters that a model's file may recommend and a request may override.
#pragma once

#include "engine/model/gguf/gguf.h"

namespace strata::serve {

struct SamplingOptions {
  float temperature = 1;
  int top_k = 0;  // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;  // these two count the generated tokens
  float frequency_penalty = 0;
  float repetition_penalty = 1;  // this one counts the prompt too
  int penalty_window = 0;        // all three count only so many of the last tokens; 0 is no limit
};

// One of the options that are real numbers.
struct SamplingField {
  const char* name;
  const char* file_key;  // null if files have none
  float SamplingOptions::*member;
  double least;
  double most;
};

inline constexpr SamplingField kSamplingFields[] = {
    {"temperature", "general.sampling.temp", &SamplingOptions::temperature, 0, 100},
    {"top_p", "general.sampling.top_p", &SamplingOptions::top_p, 0, 1},
    {"min_p", "general.sampling.min_p", &SamplingOptions::min_p, 0, 1},
    {"presence_penalty", nullptr, &SamplingOptions::presence_penalty, -2, 2},
    {"frequency_penalty", nullptr, &SamplingOptions::frequency_penalty, -2, 2},
    {"repetition_penalty", "general.sampling.penalty_repeat", &SamplingOptions::repetition_penalty, 0.01,
     100},
};

// `options`, with what the file recommends in their place. A value out of range is left out, with a warning.
SamplingOptions recommended_sampling(const gguf::Files& files, SamplingOptions options = {});

}  // namespace strata::serve
