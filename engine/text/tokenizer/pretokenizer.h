// Cuts text into the words within which BPE merges. Immutable, so any thread may use it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

struct pcre2_real_code_8;

namespace strata::text {

class Pretokenizer {
 public:
  // `name` is a file's tokenizer.ggml.pre, and `composes` says whether text is normalised to NFC, if the file
  // does. An Error if the name is not supported.
  Pretokenizer(std::string_view name, std::optional<bool> composes);

  // Normalises `text`, which is valid UTF-8, if the tokenizer does, and visits its words in order.
  void split(std::string_view text, const std::function<void(std::string_view)>& visit) const;

  // Whether a word that the vocabulary has is that token, even if the merges would not lead to it.
  [[nodiscard]] bool keeps_whole_words() const { return keeps_whole_words_; }

 private:
  struct FreePattern {
    void operator()(pcre2_real_code_8* pattern) const noexcept;
  };
  std::unique_ptr<pcre2_real_code_8, FreePattern> pattern_;
  bool composes_ = false;
  bool keeps_whole_words_ = false;
};

}  // namespace strata::text
