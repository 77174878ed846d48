#include "engine/serve/scheduler/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <numeric>

#include "tests/support/fake_backend.h"
#include "tests/support/tiny_model.h"

namespace strata {
namespace {

using namespace serve;
using namespace text;

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

// `length` consecutive tokens that end with `last`.
Request counting_to(Token last, int length, int max_tokens) {
  Request request{.prompt = std::vector<Token>(length), .max_tokens = max_tokens, .cache_prompt = false};
  std::iota(request.prompt.begin(), request.prompt.end(), last - length + 1);
  return request;
}

struct Client {
  std::stop_source cancel;
  std::vector<ReplyEvent> events;

  [[nodiscard]] std::string answer() const {
    ReplyText text;
    for (const ReplyEvent& event : events) {
      if (const auto* delta = std::get_if<Delta>(&event)) text.append(delta->pieces);
    }
    return text.answer;
  }
  [[nodiscard]] const Finished& finished() const { return std::get<Finished>(events.at(events.size() - 1)); }
  [[nodiscard]] const RequestError& error() const {
    return std::get<RequestError>(events.at(events.size() - 1));
  }
};

class Scheduling : public testing::Test {
 protected:
  Client& submit(Request request) {
    Client& client = clients.emplace_back();
    const auto sink = [this, &client](ReplyEvent event) {
      if (is_final(event) && &client == &clients.back()) stop.request_stop();
      client.events.push_back(std::move(event));
    };
    queue.push({std::move(request), sink, client.cancel.get_token()});
    return client;
  }

  // Runs on this thread until the last client has had its last event.
  void run() { Scheduler(backend, token_info, prompts, queue, activity).serve_waiting(stop.get_token()); }

  const Tokenizer tokenizer = test::byte_tokenizer();
  const TokenInfo token_info{tokenizer, tokenizer.size()};
  test::FakeBackend backend;
  PromptCache prompts{backend};
  RequestQueue queue{3};
  SharedActivity activity;
  std::stop_source stop;
  std::deque<Client> clients;
};

TEST_F(Scheduling, ShortPromptsAreReadInDecodeWindows) {
  const Client& client = submit(counting_to('a', 16, 3));
  run();
  EXPECT_THAT(backend.steps, ElementsAre("decode 0+8", "decode 8+8", "decode 16+1", "decode 17+1"));
  EXPECT_EQ(client.answer(), "bcd");
  EXPECT_EQ(client.finished().reason, FinishReason::length);
}

TEST_F(Scheduling, LongerPromptsAreReadInChunksWithOneReadout) {
  const Client& client = submit(counting_to('a', 55, 2));
  run();
  EXPECT_THAT(backend.steps,
              ElementsAre("prefill 0+20", "prefill 20+20", "decode 40+8", "decode 48+7", "decode 55+1"));
  EXPECT_THAT(backend.hints, ElementsAre("20+20"));
  EXPECT_EQ(backend.samplers.size(), 2);
  EXPECT_EQ(client.finished().timings.prompt_tokens, 55);
  EXPECT_EQ(client.finished().timings.generated_tokens, 2);
}

TEST_F(Scheduling, ScoresEveryPromptTokenButTheFirst) {
  Request request = counting_to(100, 45, 0);
  request.score_prompt = true;
  const Client& client = submit(request);
  run();

  int position = 0;
  for (const ReplyEvent& event : std::span(client.events).first(client.events.size() - 1)) {
    for (const Choice& score : std::get<PromptScores>(event).tokens) {
      EXPECT_THAT(score.chosen, FieldsAre(request.prompt.at(position + 1), -position));
      ++position;
    }
  }
  EXPECT_EQ(position, 44);
  EXPECT_EQ(client.finished().timings.generated_tokens, 0);
}

TEST_F(Scheduling, AStopTokenEndsTheReplyUnlessItIsIgnored) {
  Request request = counting_to(test::kEndOfTurn - 1, 1, 2);
  const Client& obeys = submit(request);
  request.ignore_eos = true;
  const Client& ignores = submit(request);
  run();
  EXPECT_EQ(obeys.finished().reason, FinishReason::stop_token);
  EXPECT_EQ(obeys.finished().timings.generated_tokens, 1);
  EXPECT_EQ(obeys.answer(), "");
  EXPECT_EQ(ignores.finished().reason, FinishReason::length);
  EXPECT_EQ(ignores.answer(), "<think>");  // the token after <|im_end|>, which itself prints nothing
}

TEST_F(Scheduling, AStopStringInTheLastTokenOutranksTheLimit) {
  Request request = counting_to('a', 1, 3);
  request.stop_strings = {"cd"};
  const Client& met = submit(request);
  request.max_tokens = 2;
  const Client& cut = submit(request);
  run();
  EXPECT_EQ(met.answer(), "b");
  EXPECT_EQ(met.finished().reason, FinishReason::stop_string);
  EXPECT_EQ(met.finished().stop_string, "cd");
  EXPECT_EQ(cut.answer(), "bc");
  EXPECT_EQ(cut.finished().reason, FinishReason::length);
}

TEST_F(Scheduling, RequestsWithoutASeedGetDifferentOnes) {
  Request request = counting_to('a', 1, 1);
  submit(request);
  submit(request);
  request.seed = 7;
  submit(request);
  run();
  EXPECT_NE(backend.samplers.at(0).seed, backend.samplers.at(1).seed);
  EXPECT_EQ(backend.samplers.at(2).seed, 7);
}

TEST_F(Scheduling, EachStepSeesThePenaltiesOfTheTokensBefore) {
  Request request = counting_to('a', 1, 3);
  request.sampling.presence_penalty = 1;
  submit(request);
  run();
  EXPECT_THAT(backend.last_adjustments, UnorderedElementsAre(FieldsAre('b', 1, -1), FieldsAre('c', 1, -1)));
}

TEST_F(Scheduling, ACancelledPromptStopsAtTheNextChunk) {
  Client& gone = submit(counting_to(200, 200, 5));
  const Client& next = submit(counting_to('h', 1, 1));
  backend.during[1] = [&] { gone.cancel.request_stop(); };
  run();
  EXPECT_THAT(backend.steps, ElementsAre("prefill 0+20", "prefill 20+20", "decode 0+1"));
  EXPECT_TRUE(gone.events.empty());
  EXPECT_EQ(next.answer(), "i");
  EXPECT_EQ(activity.read().totals.cancelled, 1);
  EXPECT_EQ(activity.read().totals.prompt_tokens, 41);
}

TEST_F(Scheduling, ACancelledWaiterFreesItsPlaceAndNeverStarts) {
  submit(counting_to('a', 1, 1));
  Client& gone = submit(counting_to('a', 2, 1));
  submit(counting_to('a', 3, 1));
  EXPECT_THROW(submit(counting_to('a', 4, 1)), RequestError);
  gone.cancel.request_stop();
  submit(counting_to('a', 5, 1));
  run();
  EXPECT_THAT(backend.steps, ElementsAre("decode 0+1", "decode 0+3", "decode 0+5"));
  EXPECT_EQ(queue.status().cancelled, 1);
}

TEST_F(Scheduling, BadLogitsAndOrdinaryErrorsCostOneRequestEach) {
  backend.poison = 'b';
  backend.during[2] = [] { throw Error("the disk failed"); };
  const Client& poisoned = submit(counting_to('a', 1, 9));
  const Client& unlucky = submit(counting_to('m', 1, 9));
  const Client& next = submit(counting_to('x', 1, 2));
  run();
  EXPECT_THAT(poisoned.error().what(), HasSubstr("not finite"));
  EXPECT_THAT(unlucky.error().what(), HasSubstr("the disk failed"));
  EXPECT_EQ(next.answer(), "yz");
  EXPECT_EQ(activity.read().totals.failed, 2);
}

TEST_F(Scheduling, ADeviceFaultFailsTheRunningAndStartsNoOther) {
  backend.during[1] = [] { throw DeviceFault("the GPU stalled"); };
  submit(counting_to('a', 1, 9));
  submit(counting_to('a', 1, 9));
  EXPECT_THROW(run(), DeviceFault);
  EXPECT_THAT(clients[0].error().what(), HasSubstr("the GPU stalled"));
  EXPECT_EQ(backend.steps.size(), 2);
  EXPECT_EQ(queue.status().waiting, 1);
}

TEST_F(Scheduling, StoppingFailsTheRunningAndStartsNoOther) {
  backend.during[1] = [&] { stop.request_stop(); };
  submit(counting_to('a', 1, 9));
  submit(counting_to('a', 1, 9));
  run();
  EXPECT_EQ(clients[0].error().kind(), RequestError::Kind::unavailable);
  EXPECT_EQ(queue.status().waiting, 1);
  EXPECT_EQ(backend.steps.size(), 2);
}

TEST_F(Scheduling, TheActivityShowsProgressAndThenTheBackEndsLatestStatus) {
  std::optional<RequestProgress> seen;
  backend.during[1] = [&] { seen = activity.read().batch.at(0); };
  submit(counting_to('a', 50, 4));
  run();
  EXPECT_THAT(seen, testing::Optional(FieldsAre(testing::_, 50, 20, 0, 4, 0)));
  EXPECT_TRUE(activity.read().batch.empty());
  EXPECT_EQ(activity.read().backend.expert_counts.hits, backend.steps.size());
}

TEST(Penalties, AddUpInOneAdjustmentForEachToken) {
  Penalties penalties(
      {.prompt = {1, 2, 1},
       .sampling = {.presence_penalty = 1, .frequency_penalty = 0.25, .repetition_penalty = 2},
       .logit_bias = {{2, 10}, {4, -3}}});
  for (const Token token : {2, 3, 2}) penalties.count_generated(token);
  const std::vector list(penalties.adjustments().begin(), penalties.adjustments().end());
  EXPECT_THAT(list, UnorderedElementsAre(FieldsAre(1, 2, 0), FieldsAre(2, 2, 8.5), FieldsAre(3, 2, -1.25),
                                         FieldsAre(4, 1, -3)));
}

TEST(Penalties, ForgetTokensThatLeaveTheirWindowAlsoAfterDrafts) {
  Penalties penalties({.prompt = {9, 1, 2, 3},
                       .sampling = {.presence_penalty = 1, .repetition_penalty = 2, .penalty_window = 3}});
  const auto listed = [](std::span<const Adjustment> adjustments) {
    std::string text;
    for (const Adjustment& one : adjustments)
      text += fmt::format("{}: /{} {}; ", one.token, one.repetition, one.bias);
    return text;
  };
  EXPECT_EQ(listed(penalties.adjustments()), "1: /2 0; 2: /2 0; 3: /2 0; ");
  const std::vector<Token> reply{3, 4, 5, 5};
  std::vector<Adjustment> storage;
  const std::string foreseen = listed(penalties.adjustments_after(reply, storage));
  for (const Token token : reply) penalties.count_generated(token);
  EXPECT_EQ(listed(penalties.adjustments()), "1: /1 0; 2: /1 0; 3: /1 0; 4: /2 -1; 5: /2 -1; ");
  EXPECT_EQ(foreseen, listed(penalties.adjustments()));
}

TEST(Penalties, CostNothingUnlessAskedFor) {
  Penalties penalties({.prompt = {1, 2}});
  penalties.count_generated(3);
  EXPECT_TRUE(penalties.adjustments().empty());
}

TEST(FitToContext, CutsTheReplyButNeverThePrompt) {
  const auto fitted = [](int prompt_tokens, int max_tokens) {
    Request request{.prompt = std::vector<Token>(prompt_tokens), .max_tokens = max_tokens};
    fit_to_context(request, 512);
    return request.max_tokens;
  };
  EXPECT_EQ(fitted(100, 64000), 412);
  EXPECT_EQ(fitted(511, 5), 1);
  EXPECT_EQ(fitted(512, 0), 0);
  EXPECT_THROW(fitted(512, 1), RequestError);
  EXPECT_THAT([&] { fitted(700, 0); },
              testing::ThrowsMessage<RequestError>(testing::AllOf(HasSubstr("512"), HasSubstr("700"))));
}

}  // namespace
}  // namespace strata
