// The prompt cache as requests meet it. The fake back end checks every step's history and state.
#include "engine/serve/prompt_cache/prompt_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "engine/base/units.h"
#include "engine/serve/scheduler/active_request.h"
#include "tests/support/fake_backend.h"
#include "tests/support/random.h"
#include "tests/support/tiny_model.h"

namespace strata {
namespace {

using namespace serve;
using namespace text;

using testing::ElementsAre;
using testing::FieldsAre;
using Tokens = std::vector<Token>;

constexpr test::FakeBackend::Sizes kRecurrent{.state_bytes = 1024, .chunk_tokens = 8192};
constexpr test::FakeBackend::Sizes kStateless{.state_bytes = 0, .chunk_tokens = 8192};

Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tokens prefix(const Tokens& text, int length) { return {text.begin(), text.begin() + length}; }

// A back end, its cache, and a client that sends one request after another.
class Rig {
 public:
  explicit Rig(const test::FakeBackend::Sizes& sizes, uint64_t limit = kGiB) {
    backend.sizes = sizes;
    cache.emplace(backend).set_limit(limit);
  }

  // Like no other text from its first token on, for the first 199 texts.
  Tokens fresh(int length) {
    Tokens text = random_.tokens(length, 200);
    text.front() = texts_++ % 200;
    return text;
  }

  // Gives up after `most_steps`. Returns the cached tokens.
  int send(const Request& request, int most_steps = INT_MAX) {
    backend.steps.clear();
    backend.copies = {};
    reply.clear();
    const EventSink sink = [&](const ReplyEvent& event) {
      const auto* delta = std::get_if<Delta>(&event);
      if (delta == nullptr) return;
      if (reply.empty()) copies_at_first_token = backend.copies;
      reply.push_back(delta->token.chosen.token);
    };
    ActiveRequest active({request, sink}, token_info_, *cache);
    while (!active.finish_reason() && most_steps-- > 0) {
      active.run_step(backend);
      EXPECT_LE(cache->status().bytes, cache->status().limit_bytes);
    }
    active.keep_progress();
    EXPECT_LE(cache->status().bytes, cache->status().limit_bytes);
    return active.timings().cached_tokens;
  }

  int complete(const Tokens& prompt) { return send({.prompt = prompt, .max_tokens = 3}); }

  // The prompt ends with five tokens that open the assistant's turn.
  int chat(const Tokens& history, std::vector<int> points) {
    points.push_back(static_cast<int>(history.size()));
    return send({.prompt = history + opening, .max_tokens = 20, .save_points = points});
  }

  const Tokens opening{201, 202, 203, 204, 205};
  test::FakeBackend backend;
  std::optional<PromptCache> cache;
  Tokens reply;
  test::FakeBackend::Copies copies_at_first_token;

 private:
  test::Random random_{1};
  int texts_ = 0;
  Tokenizer tokenizer_ = test::byte_tokenizer();
  TokenInfo token_info_{tokenizer_, tokenizer_.size()};
};

TEST(PromptCache, EachToolRoundResumesWhereTheLastReplyEnded) {
  Rig rig(kRecurrent);
  Tokens history = rig.fresh(2000);
  EXPECT_EQ(rig.chat(history, {}), 0);
  for (int round = 0; round < 3; ++round) {
    history = history + rig.opening + rig.reply;
    const int read = static_cast<int>(history.size()) - 1;
    history = history + rig.fresh(40);
    EXPECT_EQ(rig.chat(history, {2000}), read);
    EXPECT_THAT(rig.backend.copies, FieldsAre(2, 0, 0, 0));
  }
}

TEST(PromptCache, ASavedPromptServesOnlyItsOwnScope) {
  for (const auto& sizes : {kRecurrent, kStateless}) {
    Rig rig(sizes);
    const Tokens secret = rig.fresh(300);
    const auto send = [&](const char* scope, const Tokens& prompt) {
      return rig.send({.prompt = prompt, .max_tokens = 1, .cache_scope = scope});
    };
    EXPECT_EQ(send("ann", secret), 0);
    EXPECT_EQ(send("bob", secret), 0);
    EXPECT_EQ(send("", secret + rig.fresh(5)), 0);
    EXPECT_EQ(send("ann", secret + rig.fresh(5)), 300);
    EXPECT_EQ(send("bob", secret + rig.fresh(5)), 300);
  }
}

TEST(PromptCache, ANewQuestionResumesBeforeTheTurnsThatLostTheirReasoning) {
  // Room for four states, so the superseded ones must go first.
  Rig rig({.state_bytes = kMiB, .chunk_tokens = 8192}, 5 * kMiB);
  const Tokens question = rig.fresh(3050);
  Tokens history = question;
  for (int round = 0; round < 6; ++round) {
    rig.chat(history, {3000, 3050});
    history = history + rig.opening + rig.reply + rig.fresh(40);
  }
  EXPECT_EQ(rig.chat(question + rig.fresh(300), {3000}), 3050);
}

TEST(PromptCache, ASystemPromptIsStoredOnceForAllConversations) {
  Rig rig(kRecurrent);
  const Tokens system = rig.fresh(3000);
  EXPECT_EQ(rig.chat(system + rig.fresh(100), {3000}), 0);
  EXPECT_EQ(rig.chat(system + rig.fresh(100), {3000}), 3000);
  EXPECT_EQ(rig.chat(system + rig.fresh(100), {3000}), 3000);
  EXPECT_EQ(rig.cache->status().conversations, 3);
  EXPECT_EQ(rig.cache->status().tokens, 3000 + 3 * (100 + 5 + 19));
}

TEST(PromptCache, ATurnOnALongConversationIsOneChunkAndOneWindow) {
  Rig rig(kRecurrent);
  Tokens history = rig.fresh(100'000);
  rig.chat(history, {20'000});
  history = history + rig.opening + rig.reply + rig.fresh(194);
  EXPECT_EQ(rig.chat(history, {20'000}), 100'024);
  rig.backend.steps.resize(3);
  EXPECT_THAT(rig.backend.steps, ElementsAre("prefill 100024+195", "decode 100219+5", "decode 100224+1"));
  EXPECT_THAT(rig.copies_at_first_token, FieldsAre(1, 0, 0, 0));
}

TEST(PromptCache, ATitleRequestCostsOnlyTheRunThatItOverwrites) {
  Rig rig(kRecurrent);
  Tokens history = rig.fresh(100'000);
  rig.chat(history, {});
  history = history + rig.opening + rig.reply + rig.fresh(100);
  rig.chat(rig.fresh(300), {});
  EXPECT_EQ(rig.backend.copies.tokens_saved, 1024);
  EXPECT_EQ(rig.chat(history, {}), 100'024);
  EXPECT_THAT(rig.copies_at_first_token, FieldsAre(1, 1, 324, 1024));
}

TEST(PromptCache, ACompletionResumesFromItsReplyItsPromptOrJustBefore) {
  Rig rig(kRecurrent);
  const Tokens prompt = rig.fresh(5000);
  rig.complete(prompt);
  const Tokens reply = rig.reply;
  EXPECT_EQ(rig.complete(prompt + reply + rig.fresh(200)), 5002);
  EXPECT_EQ(rig.backend.steps.front(), "prefill 5002+201");
  EXPECT_THAT(rig.copies_at_first_token, FieldsAre(0, 0, 0, 0));
  EXPECT_EQ(rig.complete(prompt + rig.fresh(200)), 5000);
  EXPECT_EQ(rig.complete(prefix(prompt, 4999) + rig.fresh(200)), 4992);

  const int states = rig.cache->status().states;
  EXPECT_EQ(rig.complete(prompt), 4992);
  EXPECT_EQ(rig.cache->status().states, states);
}

TEST(PromptCache, ACancelledPromptKeepsItsProgress) {
  for (const auto& sizes : {kRecurrent, kStateless}) {
    Rig rig(sizes);
    const Request request{.prompt = rig.fresh(50'000), .max_tokens = 1};
    rig.send(request, 2);
    EXPECT_THAT(rig.backend.hints, ElementsAre("8192+8192", "16384+8192"));
    rig.complete(rig.fresh(2));
    EXPECT_EQ(rig.send(request), 16384);
  }
}

TEST(PromptCache, WithoutAStateAnyCommonPrefixWillDo) {
  Rig rig(kStateless);
  const Tokens text = rig.fresh(3000);
  rig.chat(text, {1000});
  EXPECT_EQ(rig.backend.steps.front(), "prefill 0+3005");
  EXPECT_EQ(rig.complete(prefix(text, 1234) + Tokens{250, 1}), 1234);
  EXPECT_EQ(rig.complete(text), 2999);
}

TEST(PromptCache, StaysWithinItsLimitAndForgetsTheOldestFirst) {
  Rig rig({.state_bytes = 1024, .token_bytes = 4096, .chunk_tokens = 8192}, 10 * kMiB);
  std::vector<Tokens> conversations;
  for (int i = 0; i < 4; ++i) rig.complete(conversations.emplace_back(rig.fresh(1000)));  // 4 MiB each
  EXPECT_EQ(rig.complete(conversations[3] + Tokens{250}), 1000);
  EXPECT_EQ(rig.complete(conversations[0] + Tokens{250}), 0);

  // One that is too large goes on for as long as it has the back end to itself.
  const Tokens large = rig.fresh(3000);
  rig.complete(large);
  EXPECT_EQ(rig.complete(large + Tokens{250}), 3000);
  rig.cache->offload_all();
  EXPECT_EQ(rig.complete(large + Tokens{251}), 0);
}

TEST(PromptCache, ALimitOfNothingKeepsNothingAndChangesNoStep) {
  Rig on(kRecurrent);
  Rig off(kRecurrent, 0);
  const Tokens history = on.fresh(4000);
  on.chat(history, {3000});
  off.chat(history, {3000});
  EXPECT_EQ(off.chat(history, {3000}), 0);
  EXPECT_EQ(off.backend.steps, on.backend.steps);
  EXPECT_THAT(off.backend.copies, FieldsAre(0, 0, 0, 0));
}

TEST(PromptCache, ALargeStateCountsInWholeHugePages) {
  Rig rig({.state_bytes = 9 * kMiB, .chunk_tokens = 8192}, 25 * kMiB);
  rig.complete(rig.fresh(100));
  EXPECT_EQ(rig.cache->status().states, 2);
  EXPECT_EQ(rig.cache->status().bytes / kMiB, 20);
  rig.cache->set_limit(21 * kMiB);
  EXPECT_EQ(rig.cache->status().states, 2);
  rig.complete(rig.fresh(100));
  EXPECT_EQ(rig.cache->status().states, 2);
  rig.cache->set_limit(19 * kMiB);
  EXPECT_EQ(rig.cache->status().states, 1);
}

// Returns how many calls it took.
int offload_after_a_while(PromptCache& cache) {
  int calls = 0;
  while (cache.offload_idle(Clock::now() + KvBudget::kIdleTime)) ++calls;
  return calls;
}

TEST(PromptCache, AnIdleConversationGivesItsMemoryBackInPiecesAndStillResumes) {
  for (const auto& sizes : {kRecurrent, kStateless}) {
    Rig rig(sizes);
    const Tokens prompt = rig.fresh(5000);
    rig.complete(prompt);
    EXPECT_FALSE(rig.cache->offload_idle(Clock::now()));
    EXPECT_EQ(offload_after_a_while(*rig.cache), 5);
    EXPECT_EQ(rig.backend.held_tokens(0), 0);
    EXPECT_FALSE(rig.cache->idle_deadline());
    EXPECT_EQ(rig.complete(prompt + rig.reply + rig.fresh(10)), 5002);
  }
}

TEST(PromptCache, AnIdleConversationThatRamCannotHoldStaysWhereItIs) {
  Rig rig({.state_bytes = 0, .token_bytes = 1024, .chunk_tokens = 8192}, 4 * kMiB);
  rig.send({.prompt = rig.fresh(9000), .max_tokens = 1, .cache_prompt = false});
  const Tokens prompt = rig.fresh(5000);
  rig.complete(prompt);
  offload_after_a_while(*rig.cache);
  EXPECT_EQ(rig.backend.held_tokens(0), 5002);
  EXPECT_EQ(rig.complete(prompt + rig.reply + rig.fresh(10)), 5002);
}

TEST(PromptCache, ScoringAndBypassingReadEverythingAndKeepNothing) {
  Rig rig(kRecurrent);
  const Tokens prompt = rig.fresh(2000);
  rig.complete(prompt);
  const int64_t tokens = rig.cache->status().tokens;
  EXPECT_EQ(rig.send({.prompt = prompt, .max_tokens = 1, .cache_prompt = false}), 0);
  EXPECT_THAT(rig.backend.steps, ElementsAre("prefill 0+2000"));
  EXPECT_EQ(rig.send({.prompt = prompt + prompt, .max_tokens = 0, .score_prompt = true}), 0);
  EXPECT_EQ(rig.cache->status().tokens, tokens);
  EXPECT_EQ(rig.complete(prompt + Tokens{250}), 2000);
}

TEST(PromptCache, NeverSavesWhatIsNotFinite) {
  for (const auto& sizes : {kRecurrent, kStateless}) {
    Rig rig(sizes);
    rig.backend.finite = false;
    rig.complete(rig.fresh(2000));
    rig.cache->offload_all();
    EXPECT_THAT(rig.cache->status(), FieldsAre(kGiB, 0, 0, 0, 0, 0, 0));
  }
}

TEST(PromptCache, LogitsThatAreNotFiniteDropAllThatTheyReliedOn) {
  for (const auto& sizes : {kRecurrent, kStateless}) {
    Rig rig(sizes);
    const Tokens other = rig.fresh(500);
    const Tokens prompt = rig.fresh(2000);
    rig.complete(other);
    rig.complete(prompt);
    rig.backend.poison = 250;
    EXPECT_THROW(rig.complete(prompt + Tokens{250}), Error);
    EXPECT_EQ(rig.complete(prompt + Tokens{251}), 0);
    EXPECT_EQ(rig.complete(other + Tokens{251}), 500);
  }
}

// Requests that extend, cut and repeat earlier ones, between cancellations, failures and changes of limit.
void run_random_requests(const test::FakeBackend::Sizes& sizes, unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](size_t bound) { return static_cast<int>(random() % bound); };
  const auto any_limit = [&] { return uint64_t{1} << (12 + below(9)); };
  Rig rig(sizes, kMiB);
  std::vector<Tokens> texts{{}};
  int hits = 0;
  for (int i = 0; i < 300; ++i) {
    Tokens prompt = texts[texts.size() - 1 - below(std::min<size_t>(texts.size(), 6))];
    if (below(4) == 0) prompt.resize(below(prompt.size() + 1));
    if (prompt.empty() || below(4) != 0) prompt = prompt + rig.fresh(1 + below(below(4) == 0 ? 1500 : 30));
    Request request{.prompt = prompt, .max_tokens = below(5), .cache_prompt = below(10) != 0};
    for (int n = below(4); n > 0; --n) request.save_points.push_back(below(prompt.size()));
    std::ranges::sort(request.save_points);

    rig.backend.during.clear();
    if (below(15) == 0) rig.backend.during[below(3)] = [&] { rig.cache->set_limit(any_limit()); };
    if (below(30) == 0) rig.backend.during[below(3)] = [] { throw std::range_error("a failed step"); };
    try {
      hits += rig.send(request, below(8) == 0 ? below(3) : INT_MAX) > 0 ? 1 : 0;
      texts.push_back(prompt + rig.reply);
    } catch (const std::range_error&) {
      texts.push_back(prompt);
    }
  }
  EXPECT_GT(hits, 15);
  rig.cache->set_limit(0);
  EXPECT_THAT(rig.cache->status(), FieldsAre(0, 0, 0, 0, 0, 0, 0));
}

TEST(PromptCache, GivesEveryRandomRequestItsOwnHistoryAndState) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    run_random_requests({.state_bytes = seed % 2 * 2048, .chunk_tokens = 256}, seed);
  }
}

// Where the states are kept, and how many chunks that takes.
std::pair<std::vector<int>, int> outline(int prompt_tokens, const std::vector<int>& points) {
  std::vector<int> kept;
  int chunks = 0;
  for (const PrefillStep& step : plan_prefill({prompt_tokens, 0, 8192, true, points})) {
    if (step.save_state) kept.push_back(step.to);
    chunks += step.is_chunk ? 1 : 0;
  }
  return {kept, chunks};
}

TEST(PrefillPlan, SplitsAPromptOnlyWhereThatPays) {
  EXPECT_THAT(outline(5005, {3000, 5000}), FieldsAre(ElementsAre(3000, 5000), 2));
  EXPECT_THAT(outline(2505, {500, 2500}), FieldsAre(ElementsAre(2500), 1));
  EXPECT_THAT(outline(555, {500, 550}), FieldsAre(ElementsAre(500, 550), 2));
  EXPECT_THAT(outline(16389, {20, 16384}), FieldsAre(ElementsAre(16384), 2));
  EXPECT_THAT(outline(3024, {3000, 3011}), FieldsAre(ElementsAre(3000, 3011), 1));
}

TEST(PrefillPlan, JoinsWholeChunksUpToASavedState) {
  const std::vector<int> points{4500, 7003};
  EXPECT_THAT(plan_prefill({7005, 0, 1000, true, points, 3}),
              ElementsAre(PrefillStep{3000, true}, PrefillStep{4500, true, true},
                          PrefillStep{7003, true, true}, PrefillStep{7005}));
}

TEST(PrefillPlan, TakesAShortRestThroughWindows) {
  EXPECT_THAT(plan_prefill({8202, 0, 8192}),
              ElementsAre(PrefillStep{8192, true}, PrefillStep{8200}, PrefillStep{8202}));
  EXPECT_EQ(plan_prefill({1016, 1000, 8192}).size(), 2);
  EXPECT_THAT(plan_prefill({1025, 1000, 8192}), ElementsAre(PrefillStep{1025, true}));
}

}  // namespace
}  // namespace strata
