#include "engine/text/chat/chat_source.h"

#include <cerrno>
#include <fstream>

#include "engine/base/json/reader.h"
#include "engine/text/chat/marks.h"
#include "engine/text/jinja/template.h"

namespace strata::text {
namespace {

constexpr const char* kTemplateKey = "tokenizer.chat_template";

bool is_json_object(std::string_view text) {
  try {
    return json::Document(text).root().is_object();
  } catch (const Error&) {
    return false;
  }
}

std::string read_template(const std::filesystem::path& path) {
  std::string text(jinja::kMaxSourceBytes + 1, '\0');  // The template refuses the extra byte.
  std::ifstream file(path, std::ios::binary);
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (!file.is_open() || file.bad()) throw Error("{}", errno_text(errno));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (is_json_object(text))
    throw Error("it is JSON; save the text of its \"chat_template\" as a file of its own");
  return text;
}

ChatFormat with_its_tokens(ChatFormat format, const Tokenizer& tokenizer) {
  const CallSyntax& syntax = format.traits().syntax.calls;
  for (const auto& [name, mark] : marked_tokens(syntax.form)) {
    if (syntax.has_channels() && !tokenizer.is_control(tokenizer.find(name).value_or(kNoToken)))
      throw Error("it is for a model that has the control token {}", name);
  }
  return format;
}

}  // namespace

ChatFormat load_chat_format(const gguf::Files& model, const Tokenizer& tokenizer,
                            const std::filesystem::path& file) {
  const auto token = [&](const char* key) -> std::optional<std::string> {
    if (!model.has(key) || model.integer(key) < 0 || model.integer(key) >= tokenizer.size())
      return std::nullopt;
    return valid_utf8(tokenizer.bytes(static_cast<Token>(model.integer(key))));
  };
  const SpecialTokens tokens{token("tokenizer.ggml.bos_token_id"), token("tokenizer.ggml.eos_token_id")};
  try {
    if (!file.empty()) return with_its_tokens(ChatFormat(read_template(file), tokens), tokenizer);
    return with_its_tokens(ChatFormat(model.has(kTemplateKey) ? model.text(kTemplateKey) : "", tokens),
                           tokenizer);
  } catch (const Error& error) {
    if (!file.empty()) throw Error("the chat-template {} cannot be used: {}", file.string(), error.what());
    throw Error(
        "{}: its chat template cannot be run: {}; give another with --chat-template FILE, which may be "
        "empty to serve only completions",
        model.path().string(), error.what());
  }
}

}  // namespace strata::text
