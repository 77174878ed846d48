#include "engine/serve/request/sampling_defaults.h"

namespace strata::serve {
namespace {

constexpr SamplingOptions row(float temperature, float top_p, float presence, float repetition = 1) {
  return {.temperature = temperature,
          .top_k = 20,
          .top_p = top_p,
          .presence_penalty = presence,
          .repetition_penalty = repetition};
}

ChatSampling model_card(std::string_view architecture, const text::ChatTraits& traits) {
  const bool is_coder = !traits.thinks && traits.tools == text::ChatTraits::Tools::usable &&
                        traits.syntax.calls.form == text::CallForm::xml;
  constexpr SamplingOptions kGemma{.temperature = 1, .top_k = 64, .top_p = 0.95F};
  constexpr SamplingOptions kCoderNext{.temperature = 1, .top_k = 40, .top_p = 0.95F};
  if (architecture == "gemma4") return {kGemma, kGemma};
  if (architecture == "qwen3next" && is_coder) return {kCoderNext, kCoderNext};
  if (architecture.starts_with("qwen3") && is_coder) {
    return {row(0.7F, 0.8F, 0, 1.05F), row(0.7F, 0.8F, 0, 1.05F)};
  }
  if (architecture == "qwen4exp") return {row(1, 0.95F, 0), row(0.7F, 0.8F, 1.5F)};
  if (architecture.starts_with("qwen35")) return {row(1, 0.95F, 1.5F), row(0.7F, 0.8F, 1.5F)};
  if (architecture.starts_with("qwen3")) return {row(0.6F, 0.95F, 0), row(0.7F, 0.8F, 0)};
  return {};
}

}  // namespace

ChatSampling chat_sampling(const gguf::Files& files, std::string_view architecture,
                           const text::ChatTraits& traits) {
  ChatSampling both = model_card(architecture, traits);
  const SamplingOptions usual = both.of(traits.thinks && !traits.skips_thinking);
  const SamplingOptions file = recommended_sampling(files, usual);
  const auto follow_file = [&](auto SamplingOptions::*member) {
    if (file.*member != usual.*member) both.thinking.*member = both.not_thinking.*member = file.*member;
  };
  follow_file(&SamplingOptions::top_k);
  for (const SamplingField& field : kSamplingFields) follow_file(field.member);
  return both;
}

}  // namespace strata::serve
