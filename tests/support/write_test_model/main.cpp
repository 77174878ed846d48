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
  --shards N       writes a split set
  --images         makes it suit tests/data/images/mmproj.gguf
  --draft          gives a seeded hybrid a draft layer
  --draft-apart    likewise, with dense attention and an embedding and output of its own
  --draft-script S gives a scripted model one: r drafts right, w wrong and u right but unsure
  --draft-file F   writes the draft layer there, and not into the model)";

Format format_named(std::string_view name) {
  for (const Format format : kAllFormats) {
    if (format_name(format) == name) return format;
  }
  throw Error("there is no format {}", name);
}

void run(int argc, char** argv) {
  constexpr option kOptions[] = {
      {"template", required_argument, nullptr, 't'},   {"context", required_argument, nullptr, 'c'},
      {"format", required_argument, nullptr, 'f'},     {"shards", required_argument, nullptr, 's'},
      {"images", no_argument, nullptr, 'i'},           {"draft", no_argument, nullptr, 'd'},
      {"draft-apart", no_argument, nullptr, 'a'},      {"draft-script", required_argument, nullptr, 'g'},
      {"draft-file", required_argument, nullptr, 'D'}, {}};
  ModelSpec spec;
  int shards = 1;
  std::string layer_drafts;
  std::string draft_path;
  for (int letter = 0; (letter = getopt_long(argc, argv, "", kOptions, nullptr)) != -1;) {
    if (letter == '?') throw Error("{}", kUsage);
    if (letter == 't') spec.chat_template = read_whole_file(optarg);
    if (letter == 'c') spec.context = std::stoi(optarg);
    if (letter == 'f') spec.format_of = all_matrices(format_named(optarg));
    if (letter == 's') shards = std::stoi(optarg);
    if (letter == 'd' || letter == 'D') spec.draft_layer = true;
    if (letter == 'a') spec.draft_layer = spec.dense_draft_layer = spec.draft_vocabulary = true;
    if (letter == 'i') spec.images = true;
    if (letter == 'g') layer_drafts = optarg;
    if (letter == 'D') draft_path = optarg;
  }

  const std::vector<std::string> words(argv + optind, argv + argc);
  ModelFile file;
  std::string path;
  if (words.size() >= 2 && words[0] == "scripted") {
    file =
        make_scripted_model({words.begin() + 2, words.end()}, spec.chat_template, layer_drafts, spec.images);
    file.keys[std::get<std::string>(file.keys.at("general.architecture")) + ".context_length"] =
        static_cast<uint32_t>(spec.context);
    path = words[1];
  } else if (words.size() == 3) {
    spec.architecture = words[0];
    spec.seed = std::stoull(words[1]);
    file = make_model(spec);
    path = words[2];
  } else {
    throw Error("{}", kUsage);
  }
  if (!draft_path.empty()) take_draft_layer(file).write(draft_path);
  std::puts(file.write(path, shards).c_str());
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
