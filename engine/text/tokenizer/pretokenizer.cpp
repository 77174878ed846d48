#include "engine/text/tokenizer/pretokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <limits>
#include <new>
#include <string>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace strata::text {
namespace {

struct Rules {
  std::string_view name;
  bool composes;             // To NFC. The original tokenizers do, though older GGUF files do not say so.
  std::string_view pattern;  // It matches at any position. \s stands only inside brackets.
  bool keeps_whole_words = false;
};

// GPT-2's pattern, after each digit has been cut out: so to a run of spaces a digit is the end of the text.
constexpr std::string_view kSingleDigits =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|[\s]+(?![^\s\p{N}])|[\s]+)";

constexpr Rules kRules[] = {
    {"qwen2", true,
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
     R"([\s]*[\r\n]+|[\s]+(?![^\s])|[\s]+)"},
    {"qwen35", true,
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)"
     R"([\s]*[\r\n]+|[\s]+(?![^\s])|[\s]+)"},
    {"gpt-2", false, R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|[\s]+(?![^\s])|[\s]+)"},
    {"smollm", false, kSingleDigits},
    {"refact", false, kSingleDigits},  // Granite's
    {"starcoder", false, kSingleDigits},
    {"llama-bpe", false,
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
     R"([\s]*[\r\n]+|[\s]+(?![^\s])|[\s]+)",
     true},
    {"gpt-4o", false,  // o200k, which gpt-oss has
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
     R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|[\s]*[\r\n]+|[\s]+(?![^\s])|[\s]+)",
     true},
    // The original cuts nowhere, but none of its tokens has a line break beside anything else.
    {"gemma4", false, R"([^\n]+|\n+)"},
};

// PCRE2's \s also matches U+180E, which Unicode's White_Space does not.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string exact(pattern);
  for (size_t at = 0; (at = exact.find(R"(\s)", at)) != std::string::npos;) {
    exact.replace(at, 2, R"(\t-\r\x{85}\p{Z})");
  }
  return exact;
}

std::vector<utf8proc_int32_t> decompose(std::string_view text) {
  std::vector<utf8proc_int32_t> codes;
  codes.reserve(text.size());
  while (!text.empty()) {
    const Utf8Char next = first_utf8_char(text);
    std::array<utf8proc_int32_t, 4> parts{};  // No canonical decomposition is longer.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.code), parts.data(),
                                               parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(next.bytes);
  }
  return codes;
}

// Not utf8proc_map, which takes quadratic time to order a long run of combining marks.
std::string compose(std::string_view text) {
  constexpr uint8_t kFirstMarkLead = 0xCC;  // Below U+0300 all text is in NFC.
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < kFirstMarkLead; })) return std::string(text);

  std::vector<utf8proc_int32_t> codes = decompose(text);
  const auto combining_class = [](utf8proc_int32_t code) {
    return utf8proc_get_property(code)->combining_class;
  };
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto end = std::ranges::find(marks + 1, codes.end(), 0, combining_class);
    if (end - marks > 2 || combining_class(*marks) != 0)
      std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end;
  }

  const auto count = std::ssize(codes);
  codes.push_back(0);  // The UTF-8 is written over the codes, with a terminator.
  const auto bytes = utf8proc_reencode(codes.data(), count,
                                       static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  return {reinterpret_cast<const char*>(codes.data()), static_cast<size_t>(bytes)};
}

// utf8proc 2.8 drops a U+11A7 that follows a Hangul syllable. It composes with nothing, so it is set aside.
std::string to_nfc(std::string_view text) {
  constexpr std::string_view kDropped = "\u11A7";
  std::string composed;
  for (size_t at = 0; (at = text.find(kDropped)) != std::string_view::npos;
       text.remove_prefix(at + kDropped.size())) {
    composed.append(compose(text.substr(0, at))).append(kDropped);
  }
  return composed + compose(text);
}

template <class T>
auto own(T* handle, void (*free)(T*)) {
  if (handle == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, void (*)(T*)>(handle, free);
}

}  // namespace

void Pretokenizer::FreePattern::operator()(pcre2_code* pattern) const noexcept { pcre2_code_free(pattern); }

Pretokenizer::Pretokenizer(std::string_view name, std::optional<bool> composes) {
  const auto* rules = std::ranges::find(kRules, name, &Rules::name);
  if (rules == std::end(kRules)) {
    std::string names;
    for (const Rules& known : kRules) names.append(names.empty() ? "" : ", ").append(known.name);
    throw Error("the model's pre-tokenizer \"{}\" is not supported; choose a model with one of these: {}",
                printable(name), names);
  }
  composes_ = composes.value_or(rules->composes);
  keeps_whole_words_ = rules->keeps_whole_words;

  const std::string pattern = with_unicode_spaces(rules->pattern);
  int error = 0;
  size_t error_offset = 0;
  pattern_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                               PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED, &error, &error_offset, nullptr));
  if (!pattern_)
    throw Error("PCRE2 refuses the {} pattern with error {}; it needs Unicode support", name, error);
  pcre2_jit_compile(pattern_.get(), PCRE2_JIT_COMPLETE);  // Where that is forbidden, PCRE2 interprets.
}

void Pretokenizer::split(std::string_view text, const std::function<void(std::string_view)>& visit) const {
  const std::string composed = composes_ ? to_nfc(text) : std::string();
  if (composes_) text = composed;

  const auto match = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto limits = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // The patterns backtrack once over a run of spaces, which the default limit would take for a runaway.
  pcre2_set_match_limit(limits.get(), std::numeric_limits<uint32_t>::max());

  for (size_t at = 0; at < text.size();) {
    // Checking the UTF-8 anew for each word would take quadratic time.
    const int status = pcre2_match(pattern_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                                   PCRE2_NO_UTF_CHECK, match.get(), limits.get());
    if (status < 0) throw Error("cannot split the text at byte {}: PCRE2 error {}", at, status);
    const size_t end = pcre2_get_ovector_pointer(match.get())[1];
    visit(text.substr(at, end - at));
    at = end;
  }
}

}  // namespace strata::text
