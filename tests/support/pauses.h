// What every back end promises of a chunk that is paused.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/logits.h"
#include "tests/support/random.h"

namespace strata::test {

// Two prompts take turns, a layer or two at a time, while a third sequence decodes.
inline void expect_exact_pauses(backend::Backend& backend, size_t length, int vocabulary, int layers) {
  struct Prompt {
    std::vector<Token> tokens;
    Logits expected;
    Logits logits;
    std::vector<backend::Readout> readouts;
    std::vector<backend::Row> rows;
    bool done = false;
  } prompts[2];
  for (int sequence = 0; Prompt & prompt : prompts) {
    prompt.tokens = Random(sequence).tokens(length + sequence, vocabulary);
    prompt.expected = prefill_logits(backend, prompt.tokens, vocabulary);
    prompt.logits.resize(prompt.expected.size());
    prompt.readouts.resize(prompt.tokens.size());
    for (size_t i = 0; i < prompt.tokens.size(); ++i) {
      prompt.readouts[i].logits = std::span(prompt.logits).subspan(i * vocabulary, vocabulary);
      prompt.rows.push_back({sequence, std::span(prompt.tokens).first(i + 1), &prompt.readouts[i]});
    }
    ++sequence;
  }
  const std::vector<Token> other = Random(9).tokens(3, vocabulary);
  const Logits decoded = decode_logits(backend, other, vocabulary, 1, 2);

  int pauses = 0;
  for (int turn = 0; !prompts[0].done || !prompts[1].done; ++turn) {
    Prompt& prompt = prompts[turn / 2 % 2];
    if (prompt.done) continue;
    prompt.done = backend.prefill_until(prompt.rows, [&] { return ++pauses > 0; });
    EXPECT_TRUE(identical(decode_logits(backend, other, vocabulary, 1, 2), decoded));
  }
  EXPECT_GE(pauses, 2 * (layers - 1));
  for (const Prompt& prompt : prompts) EXPECT_TRUE(identical(prompt.logits, prompt.expected));

  EXPECT_FALSE(backend.prefill_until(prompts[0].rows, [] { return true; }));
  backend.abandon_chunk(0);
  EXPECT_TRUE(identical(prefill_logits(backend, prompts[1].tokens, vocabulary), prompts[1].expected));
}

}  // namespace strata::test
