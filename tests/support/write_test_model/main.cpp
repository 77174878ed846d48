// Writes the models of tests/support/tiny_model.h for tests that are not C++, and prints the file's path.
#include <getopt.h>

#include <cstdio>

#include "engine/base/error.h"
#include "tests/support/logits.h"
#include "tests/support/tiny_model.h"

namespace strata::test {
namespace {

constexpr const char* kUsage = R"(usage: write_test_model [OPTION...] ARCHITECTURE SEED OUTPUT
       write_test_model [OPTION...] scripted OUTPUT [--] PIECE...

  --template FILE  the chat template; plain ChatML by default
  --context N      the trained context
  --format NAME    of a seeded model's matrices; F16 by default
  --shards N       writes a split set)";

Format format_named(std::string_view name) {
  for (const Format format : kAllFormats) {
    if (format_name(format) == name) return format;
  }
  throw Error("there is no format {}", name);
}

void run(int argc, char** argv) {
  constexpr option kOptions[] = {{"template", required_argument, nullptr, 't'},
                                 {"context", required_argument, nullptr, 'c'},
                                 {"format", required_argument, nullptr, 'f'},
                                 {"shards", required_argument, nullptr, 's'},
                                 {}};
  ModelSpec spec;
  int shards = 1;
  for (int letter = 0; (letter = getopt_long(argc, argv, "", kOptions, nullptr)) != -1;) {
    if (letter == '?') throw Error("{}", kUsage);
    if (letter == 't') spec.chat_template = read_whole_file(optarg);
    if (letter == 'c') spec.context = std::stoi(optarg);
    if (letter == 'f') spec.format_of = all_matrices(format_named(optarg));
    if (letter == 's') shards = std::stoi(optarg);
  }

  const std::vector<std::string> words(argv + optind, argv + argc);
  if (words.size() >= 2 && words[0] == "scripted") {
    ModelFile file = make_scripted_model({words.begin() + 2, words.end()}, spec.chat_template);
    file.keys["llama.context_length"] = static_cast<uint32_t>(spec.context);
    std::puts(file.write(words[1], shards).c_str());
  } else if (words.size() == 3) {
    spec.architecture = words[0];
    spec.seed = std::stoull(words[1]);
    std::puts(make_model(spec).write(words[2], shards).c_str());
  } else {
    throw Error("{}", kUsage);
  }
}

}  // namespace
}  // namespace strata::test

int main(int argc, char** argv) {
  try {
    strata::test::run(argc, argv);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
