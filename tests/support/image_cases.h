// What every back end must do with images, as GoogleTest expectations. tests/data/images has the data.
#pragma once

#include <fmt/core.h>

#include <climits>
#include <utility>

#include "engine/base/json/reader.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/image/decode.h"
#include "engine/image/resample.h"
#include "engine/model/model.h"
#include "engine/model/vision/tower.h"
#include "tests/support/draft_cases.h"

namespace strata::test {

inline constexpr const char* kSeeingArchitectures[] = {"qwen4exp", "qwen35moe", "qwen35"};
inline constexpr int kImageCaseWidth = 64;

// It suits the reference models, and those of ModelSpec::images.
inline std::shared_ptr<const model::Tower> reference_tower(const gguf::Files& model) {
  return std::make_shared<const model::Tower>(gguf::Files("tests/data/images/mmproj.gguf"), model);
}

inline std::vector<float> encode(backend::Backend& backend, image::Pixels pixels) {
  std::vector<float> vectors(pixels.size().area() / (32 * 32) * kImageCaseWidth);
  const auto encoding =
      backend.encode_image(std::make_shared<const image::Pixels>(std::move(pixels)), vectors);
  while (!encoding->advance()) {
  }
  return vectors;
}

// A text with images in it.
struct ImagePrompt {
  std::vector<Token> tokens;
  std::vector<model::ImageSpan> spans;
  std::vector<std::vector<float>> vectors;  // by image

  [[nodiscard]] backend::Row row_at(int position, backend::Readout* readout = nullptr) const {
    backend::Row row{.text = std::span(tokens).first(position + 1), .readout = readout, .images = spans};
    for (size_t i = 0; i < spans.size(); ++i) {
      if (position >= spans[i].first && position < spans[i].end())
        row.image_vector = &vectors[i][(position - spans[i].first) * kImageCaseWidth];
    }
    return row;
  }

  // Of the positions from <= p < to, in steps of `rows` that are chunks if they are too long for a window.
  Logits logits(backend::Backend& backend, int rows, int from = 0, int to = INT_MAX) const {
    to = std::min(to, static_cast<int>(tokens.size()));
    Logits all(static_cast<size_t>(to - from) * kDraftCaseVocabulary);
    for (int first = from; first < to; first += rows) {
      std::vector<backend::Readout> readouts(std::min(rows, to - first));
      std::vector<backend::Row> step;
      for (int position = first; backend::Readout & readout : readouts) {
        readout.logits =
            std::span(all).subspan((position - from) * kDraftCaseVocabulary, kDraftCaseVocabulary);
        step.push_back(row_at(position++, &readout));
      }
      rows > kMaxWindow ? backend.prefill(step) : backend.decode(step);
    }
    return all;
  }
};

// Two pictures with text around them, which the back end's tower encodes.
inline ImagePrompt reference_prompt(backend::Backend& backend, const model::Tower& tower,
                                    std::string_view architecture) {
  const std::string folder = fmt::format("tests/data/images/{}/", architecture);
  const json::Document description(read_whole_file(folder + "prompt.json"));
  ImagePrompt prompt;
  for (const json::Value& token : description.root()["tokens"].items())
    prompt.tokens.push_back(static_cast<Token>(token.integer()));
  for (const json::Value& image : description.root()["images"].items()) {
    const auto field = [&](const char* name) { return static_cast<int>(image[name].integer()); };
    prompt.spans.push_back({field("first"), field("rows"), field("columns")});
    image::Pixels pixels = image::decode(read_whole_file(folder + std::string(image["file"].text())));
    const image::Size size = image::fitted_size(pixels.size(), tower.shape().limits);
    prompt.vectors.push_back(encode(backend, image::resample(std::move(pixels), size)));
  }
  return prompt;
}

// The back end holds the architecture's reference model.
inline void expect_transformers_logits(backend::Backend& backend, const model::Tower& tower,
                                       std::string_view architecture, const Difference& limit) {
  const ImagePrompt prompt = reference_prompt(backend, tower, architecture);
  const Logits expected = read_floats(fmt::format("tests/data/images/{}/logits.f32", architecture));
  for (const int rows : {256, 13, 1, 5}) expect_within(limit, prompt.logits(backend, rows), expected);
}

// At any length: before, in and after an image, and with one of the indexer's blocks open across its edge.
inline void expect_resumption_among_images(backend::Backend& backend, const ImagePrompt& prompt) {
  const Logits expected = prompt.logits(backend, 1);
  backend::SequenceCopier& copier = backend.copier();
  for (const int length : {6, 11, 18, 25, 35, 41}) {
    prompt.logits(backend, 1, 0, length);
    std::vector<uint8_t> state(copier.state_bytes());
    std::vector<uint8_t> history(copier.history_bytes(0, length));
    ASSERT_TRUE(copier.save_state(0, state) && copier.save_history(0, 0, length, history));
    decode_logits(backend, Random(3).tokens(50, kDraftCaseVocabulary), kDraftCaseVocabulary, kMaxWindow);
    copier.load_history(0, 0, length, history);
    copier.resume(0, length, state);
    EXPECT_TRUE(identical(prompt.logits(backend, 1, length),
                          std::span(expected).subspan(length * kDraftCaseVocabulary)))
        << length;
  }
}

// Drafts after the last image give the bits of single steps, whether they are kept or not.
inline void expect_drafts_after_images(backend::Backend& backend, const ImagePrompt& prompt) {
  const Logits expected = prompt.logits(backend, 1);
  int length = prompt.spans.back().end();
  prompt.logits(backend, 1, 0, length);
  for (const int kept : {3, 0, 1, 2}) {
    Logits found(4 * kDraftCaseVocabulary);
    backend::Readout readouts[4];
    std::vector<backend::Row> window;
    for (int row = 0; row < 4; ++row) {
      readouts[row].logits = std::span(found).subspan(row * kDraftCaseVocabulary, kDraftCaseVocabulary);
      window.emplace_back(prompt.row_at(length + row, &readouts[row])).draft = row > 0;
    }
    backend.decode(window);
    backend.keep_drafts(0, kept);
    EXPECT_TRUE(identical(found, std::span(expected).subspan(length * kDraftCaseVocabulary, found.size())));
    length += kept + 1;
  }
}

// What the draft layer makes of the prompt's last token.
inline Logits last_draft(backend::Backend& backend, const ImagePrompt& prompt, int rows) {
  const int last = static_cast<int>(prompt.tokens.size()) - 1;
  prompt.logits(backend, rows, 0, last);
  Logits logits(kDraftCaseVocabulary);
  backend::Readout readout{.logits = logits};
  const backend::Row row = prompt.row_at(last, &readout);
  backend.draft({&row, 1});
  return logits;
}

// `model` has a draft layer, and no n-grams. An image of one token moves no position, so with a token's
// embedding for its vector it must be that token to the draft layer too.
inline void expect_image_vectors_in_the_draft_layer(backend::Backend& backend, const model::Model& model) {
  const HostMemory memory = model.read_embedding({plan_cpus(probe_machine()).allowed});
  const Matrix table = model.embedding_at(memory.data());
  const ImagePrompt text{Random(4).tokens(20, kDraftCaseVocabulary)};
  ImagePrompt images = text;
  for (const int position : {3, 9, 10, 18}) {
    images.spans.push_back({position, 1, 1});
    dequantize(table.format, table.row(std::exchange(images.tokens[position], 0)),
               images.vectors.emplace_back(kImageCaseWidth));
  }
  for (const int rows : {1, 32})
    EXPECT_TRUE(identical(last_draft(backend, images, rows), last_draft(backend, text, rows))) << rows;
}

}  // namespace strata::test
