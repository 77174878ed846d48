// Tokenises for tests/interop/test_tokenizers.py, whose files have a vocabulary but no weights.
//
// The argument is such a file. Each line of the input is a JSON string, which is read as a user's text. Each
// line of the output is {"tokens": [...], "decoded": ...}.
#include <iostream>
#include <string>

#include "engine/base/json/reader.h"
#include "engine/text/tokenizer/tokenizer.h"

int main(int argc, char** argv) {
  using namespace strata;
  if (argc != 2) return 2;
  const text::Tokenizer tokenizer{gguf::Files(argv[1])};
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<Token> tokens =
        tokenizer.encode(json::Document(line).root().text(), text::ControlTokens::as_text);
    json::Writer out;
    std::cout
        << out.begin_object().field("tokens", tokens).field("decoded", tokenizer.decode(tokens)).end().str()
        << '\n';
  }
}
