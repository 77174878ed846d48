#include "engine/text/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <functional>
#include <unordered_map>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/tokenizer/bpe.h"
#include "engine/text/tokenizer/pretokenizer.h"

namespace strata::text {
namespace {

// Values of tokenizer.ggml.token_type.
constexpr int64_t kNormal = 1;
constexpr int64_t kControl = 3;
constexpr int64_t kPrintedTag = 4;
constexpr int64_t kPadding = 5;

// Files often name only one of the tokens that end a turn. Gemma 4 ends its calls by opening their response.
constexpr std::string_view kStopNames[] = {"<|im_end|>",      "<|endoftext|>",   "<|eot_id|>", "<|eom_id|>",
                                           "<|end_of_text|>", "<|return|>",      "<|call|>",   "<eos>",
                                           "<turn|>",         "<|tool_response>"};

bool is_gemma(const gguf::Files& files) { return files.text("tokenizer.ggml.model") == "gemma4"; }

std::string_view pretokenizer_name(const gguf::Files& files) {
  if (is_gemma(files)) return "gemma4";
  if (const std::string_view model = files.text("tokenizer.ggml.model"); model != "gpt2") {
    throw Error(
        "the model's tokenizer \"{}\" is not supported; Strata has byte-level BPE (\"gpt2\") and \"gemma4\", "
        "so "
        "choose a model that uses one",
        printable(model));
  }
  return files.text("tokenizer.ggml.pre");
}

// llama.cpp's converter calls Gemma 4's markers printed tags, which any text could then forge.
std::vector<int64_t> token_types(const gguf::Files& files, std::span<const std::string_view> spellings) {
  const char* key = "tokenizer.ggml.token_type";
  std::vector<int64_t> types = files.has(key) ? files.integers(key) : std::vector(spellings.size(), kNormal);
  if (types.size() != spellings.size()) {
    throw Error(
        "the model's tokenizer is damaged: it has {} tokens but {} token types; download or convert the "
        "model anew",
        spellings.size(), types.size());
  }
  for (size_t token = 0; token < types.size(); ++token) {
    if (types[token] == kPrintedTag &&
        (spellings[token].starts_with("<|") || spellings[token].ends_with("|>")))
      types[token] = kControl;
  }
  return types;
}

bool is_set(const gguf::Files& files, const std::string& key) { return files.has(key) && files.flag(key); }

// Early files of Llama 3 lack the key, and early ones of Gemma 4 have it wrong.
bool adds_bos(const gguf::Files& files) {
  const char* key = "tokenizer.ggml.add_bos_token";
  const bool needs_bos = is_gemma(files) || (!files.has(key) && pretokenizer_name(files) == "llama-bpe");
  return is_set(files, key) || (needs_bos && files.has("tokenizer.ggml.bos_token_id"));
}

void refuse_unsupported_keys(const gguf::Files& files) {
  const auto refuse = [](const std::string& key) {
    throw Error("the model's tokenizer sets {}, which Strata does not support; use another model", key);
  };
  for (const char* name : {"add_eos_token", "add_space_prefix", "remove_extra_whitespaces",
                           "normalizer.lowercase", "normalizer.strip_accents"}) {
    if (const std::string key = std::string("tokenizer.ggml.") + name; is_set(files, key)) refuse(key);
  }
  if (const char* key = "tokenizer.ggml.suppress_tokens"; files.has(key) && !files.integers(key).empty())
    refuse(key);
}

}  // namespace

struct Tokenizer::State {
  Pretokenizer pretokenizer;
  Alphabet alphabet;
  std::vector<int64_t> types;
  BytePairs pairs;
  std::vector<std::string> bytes;
  std::unordered_map<std::string_view, Token> whole_words;  // If the pre-tokenizer keeps them.
  // The control tokens and printed tags, by their first byte, longest first.
  std::array<std::vector<Token>, 256> literals;
  std::vector<Token> stops;
  std::optional<Token> added_bos;

  State(const gguf::Files& files, Pretokenizer splitter, std::span<const std::string_view> spellings)
      : pretokenizer(std::move(splitter)),
        alphabet(is_gemma(files) ? Alphabet::characters : Alphabet::bytes),
        types(token_types(files, spellings)),
        pairs(spellings, files.texts("tokenizer.ggml.merges"), alphabet,
              [&](Token token) { return types[token] == kControl; }) {
    bytes.reserve(spellings.size());  // The whole words point into it.
    for (const std::string_view spelling : spellings) add_token(spelling);
    for (std::vector<Token>& tokens : literals) {
      std::ranges::stable_sort(tokens, std::greater(), [&](Token token) { return bytes[token].size(); });
    }

    for (const char* name : {"eos_token_id", "eos_token_ids", "eot_token_id", "eom_token_id"}) {
      const std::string key = std::string("tokenizer.ggml.") + name;
      if (!files.has(key)) continue;
      for (const int64_t token : files.integers(key)) add_stop(token);
    }
    for (const std::string_view name : kStopNames) {
      if (const std::optional<Token> token = find(name)) add_stop(*token);
    }
    // In Harmony this ends one message of several, whatever a file says.
    if (find("<|return|>")) std::erase(stops, find("<|end|>"));
    if (adds_bos(files)) {
      const int64_t bos = files.integer("tokenizer.ggml.bos_token_id");
      if (!has(bos))
        throw Error("the model's tokenizer.ggml.bos_token_id, {}, is no token; download or convert it anew",
                    bos);
      added_bos = static_cast<Token>(bos);
    }
  }

  void add_token(std::string_view spelling) {
    const auto token = static_cast<Token>(bytes.size());
    if (types[token] == kControl || types[token] == kPrintedTag) {
      bytes.push_back(valid_utf8(spelling));
      if (!spelling.empty()) literals[static_cast<uint8_t>(bytes.back()[0])].push_back(token);
    } else {
      bytes.push_back(types[token] == kPadding ? "" : unspell(spelling, alphabet));
      if (pretokenizer.keeps_whole_words()) whole_words.emplace(bytes.back(), token);
    }
  }

  void add_stop(int64_t token) {
    if (has(token) && std::ranges::count(stops, token) == 0) stops.push_back(static_cast<Token>(token));
  }

  [[nodiscard]] bool has(int64_t token) const { return token >= 0 && token < std::ssize(bytes); }

  // The longest literal that `text` starts with. A control token must fit in `markup_bytes`.
  [[nodiscard]] std::optional<Token> literal_at(std::string_view text, size_t markup_bytes) const {
    if (text.empty()) return std::nullopt;
    for (const Token token : literals[static_cast<uint8_t>(text[0])]) {
      if (types[token] == kControl && bytes[token].size() > markup_bytes) continue;
      if (text.starts_with(bytes[token])) return token;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Token> find(std::string_view text) const {
    const std::optional<Token> token = literal_at(text, text.size());
    return token && bytes[*token] == text ? token : std::nullopt;
  }

  void encode_plain(std::string_view text, std::vector<Token>& tokens) const {
    if (text.empty()) return;
    pretokenizer.split(text, [&](std::string_view word) {
      const auto whole = whole_words.find(word);
      whole != whole_words.end() ? tokens.push_back(whole->second) : pairs.encode(word, tokens);
    });
  }
};

Tokenizer::Tokenizer(const gguf::Files& files) {
  // This comes first, since a foreign tokenizer lacks the other keys.
  const std::string_view name = pretokenizer_name(files);
  const char* nfc = "tokenizer.ggml.normalizer.nfc";
  Pretokenizer pretokenizer(name, files.has(nfc) ? std::optional(files.flag(nfc)) : std::nullopt);
  refuse_unsupported_keys(files);
  state_ = std::make_unique<State>(files, std::move(pretokenizer), files.texts("tokenizer.ggml.tokens"));
}

Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, ControlTokens control) const {
  const Piece whole{std::string(text), control == ControlTokens::recognise};
  return encode(std::span(&whole, 1));
}

std::vector<Token> Tokenizer::encode_prompt(std::string_view text) const {
  std::vector<Token> tokens = encode(text, ControlTokens::recognise);
  const std::optional<Token> bos = state_->added_bos;
  if (bos && (tokens.empty() || tokens.front() != *bos)) tokens.insert(tokens.begin(), *bos);
  return tokens;
}

std::vector<Token> Tokenizer::encode(std::span<const Piece> pieces) const {
  // Words run across pieces, so the text is joined first.
  std::string joined;
  std::vector<size_t> ends;
  for (const Piece& piece : pieces) ends.push_back((joined += valid_utf8(piece.text)).size());
  const std::string_view text = joined;

  std::vector<Token> tokens;
  size_t encoded = 0;
  for (size_t at = 0, piece = 0; at < text.size();) {
    while (ends[piece] <= at) ++piece;
    const std::optional<Token> literal =
        state_->literal_at(text.substr(at), pieces[piece].markup ? ends[piece] - at : 0);
    if (!literal) {
      ++at;
      continue;
    }
    state_->encode_plain(text.substr(encoded, at - encoded), tokens);
    tokens.push_back(*literal);
    at += bytes(*literal).size();
    encoded = at;
  }
  state_->encode_plain(text.substr(encoded), tokens);
  return tokens;
}

std::string_view Tokenizer::bytes(Token token) const {
  return state_->has(token) ? state_->bytes[token] : std::string_view();
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += bytes(token);
  return text;
}

int Tokenizer::size() const { return static_cast<int>(state_->bytes.size()); }
std::optional<Token> Tokenizer::find(std::string_view text) const { return state_->find(text); }
bool Tokenizer::is_control(Token token) const {
  return state_->has(token) && state_->types[token] == kControl;
}
std::span<const Token> Tokenizer::stop_tokens() const { return state_->stops; }
bool Tokenizer::is_stop(Token token) const { return std::ranges::count(state_->stops, token) != 0; }

}  // namespace strata::text
