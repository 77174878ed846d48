#include "engine/text/readers/reader.h"

#include "engine/text/chat/marks.h"
#include "engine/text/readers/gemma_reader.h"
#include "engine/text/readers/harmony_reader.h"
#include "engine/text/readers/llama_reader.h"

namespace strata::tools {

std::unique_ptr<Reader> Reader::make(text::CallForm form, Options options) {
  if (form == text::CallForm::harmony) return std::make_unique<HarmonyReader>(std::move(options));
  if (form == text::CallForm::gemma) return std::make_unique<GemmaReader>(std::move(options));
  return std::make_unique<LlamaReader>(std::move(options));
}

void Reader::feed(std::string_view bytes, Segments& out) {
  cut_character_ += bytes;
  read_all(false, out);
}

void Reader::finish(Ending ending, Segments& out) {
  read_all(true, out);
  end(ending, out);
}

void Reader::read_all(bool last, Segments& out) {
  std::string_view rest = cut_character_;
  while (!rest.empty()) {
    const Utf8Char next = first_utf8_char(rest);
    if (next.state == Utf8Char::State::cut && !last) break;
    if (text::is_mark(rest.front())) {
      read_mark(rest.front(), out);
    } else {
      read(next.state == Utf8Char::State::valid ? rest.substr(0, next.bytes) : "\uFFFD", out);
    }
    rest.remove_prefix(next.bytes);
  }
  cut_character_.erase(0, cut_character_.size() - rest.size());
}

void emit_text(Part part, std::string_view text, Segments& out) {
  if (!text.empty()) out.emplace_back(Text{part, std::string(text)});
}

void emit_arguments(std::string json, Segments& out) {
  if (!json.empty()) out.emplace_back(Arguments{std::move(json)});
}

}  // namespace strata::tools
