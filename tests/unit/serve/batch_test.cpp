// Requests among neighbours and with drafts. The fake back end checks every call, and keeps the time.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>

#include "engine/backend/read_failure.h"
#include "engine/base/units.h"
#include "engine/serve/scheduler/scheduler.h"
#include "tests/support/fake_backend.h"
#include "tests/support/random.h"
#include "tests/support/tiny_model.h"

namespace strata {
namespace {

using namespace serve;
using namespace text;

using test::FakeBackend;
using testing::ElementsAre;
using testing::HasSubstr;
using Tokens = std::vector<Token>;

// Everything that a client is told, but for times and drafts.
struct Transcript {
  void write(const ReplyEvent& event) {
    if (const auto* delta = std::get_if<Delta>(&event)) {
      ReplyText said;
      said.append(delta->pieces);
      tokens.push_back(delta->token.chosen.token);
      text += fmt::format("{} {} {} {} ({}) {}\n", tokens.back(), delta->token.chosen.logprob,
                          delta->token.top[0].token, delta->pieces.size(), said.reasoning, said.answer);
    } else if (const auto* end = std::get_if<Finished>(&event)) {
      timings = end->timings;
      text += fmt::format("finished {} {} {} {}", static_cast<int>(end->reason), end->stop_string,
                          timings.generated_tokens, timings.reasoning_tokens);
    } else if (const auto* error = std::get_if<RequestError>(&event)) {
      text += error->what();
    }
  }

  std::string text;
  Tokens tokens;
  Timings timings;
  std::vector<double> times;  // of the events
  std::stop_source cancel;
};

const TokenInfo& token_info() {
  static const Tokenizer tokenizer = test::byte_tokenizer();
  static const TokenInfo shared(tokenizer, FakeBackend::Sizes().vocabulary);
  return shared;
}

class Daemon {
 public:
  explicit Daemon(FakeBackend::Sizes sizes, int spec = 0) : backend(with_short_context(sizes)) {
    prompts.set_limit(kGiB);
    scheduler.set_drafts({.most = spec});
  }

  Transcript& submit(Request request) {
    Transcript& client = clients.emplace_back();
    fit_to_context(request, backend.context());
    const auto sink = [this, &client](const ReplyEvent& event) {
      client.write(event);
      client.times.push_back(backend.now);
    };
    queue.push({std::move(request), sink, client.cancel.get_token()});
    return client;
  }

  void serve() { scheduler.serve_waiting(stop.get_token()); }

  Transcript& ask(const Request& request) {
    Transcript& client = submit(request);
    serve();
    return client;
  }

  FakeBackend backend;
  PromptCache prompts{backend};
  RequestQueue queue{64};
  SharedActivity activity;
  Scheduler scheduler{backend, token_info(), prompts, queue, activity, {}, [this] { return backend.now; }};
  std::stop_source stop;
  std::deque<Transcript> clients;

 private:
  static FakeBackend::Sizes with_short_context(FakeBackend::Sizes sizes) {
    sizes.context = std::min(sizes.context, 4096);
    return sizes;
  }
};

Request counting_from(Token first, int length, int max_tokens) {
  Request request{.max_tokens = max_tokens, .ignore_eos = true};
  for (int i = 0; i < length; ++i) request.prompt.push_back((first + i) % 200);
  return request;
}

TEST(Batch, RequestsDecodeInOneWindowAndAWaiterTakesTheFirstFreePlace) {
  Daemon daemon({.sequences = 2});
  daemon.submit(counting_from(10, 3, 2));
  daemon.submit(counting_from(20, 5, 4));
  daemon.submit(counting_from(30, 7, 2));
  Activity seen;
  daemon.backend.during[2] = [&] { seen = daemon.activity.read(); };
  daemon.serve();
  EXPECT_THAT(daemon.backend.steps, ElementsAre("decode 0+3", "decode 0+5", "decode 3+1 5+1", "decode 0+7",
                                                "decode 6+1 7+1", "decode 7+1"));
  EXPECT_THAT(daemon.clients[1].tokens, ElementsAre(25, 26, 27, 28));
  EXPECT_EQ(seen.batch.size(), 2);
  EXPECT_EQ(seen.batch.at(0).prompt_tokens, 3);
  EXPECT_TRUE(daemon.activity.read().batch.empty());
  EXPECT_GT(daemon.activity.read().updates, daemon.backend.steps.size());
}

// The wide request's first mask is far more work than the decode thread will do.
TEST(Batch, OthersGoOnWhileASlowMaskIsMade) {
  std::string branches = "false";
  for (int i = 0; i < 5000; ++i)
    branches += fmt::format(R"(, {{"type": "string", "maxLength": {}}})", 10 + i);
  Request wide = counting_from('"' - 1, 1, 3);
  wide.constraint = grammar::Grammar::json_schema(json::Document(R"({"anyOf": [)" + branches + "]}").root());
  Daemon daemon({.sequences = 2});
  const Transcript& slow = daemon.submit(wide);
  const Transcript& plain = daemon.submit(counting_from(10, 2, 5));
  daemon.serve();
  EXPECT_EQ(daemon.backend.steps.front(), "decode 0+2");
  EXPECT_THAT(plain.tokens, ElementsAre(12, 13, 14, 15, 16));
  EXPECT_EQ(slow.tokens.size(), 3);
  EXPECT_EQ(slow.text, Daemon({}).ask(wide).text);

  Transcript& cancelled = daemon.submit(wide);
  daemon.submit(counting_from(10, 2, 5));
  daemon.backend.during[daemon.backend.steps.size()] = [&] { cancelled.cancel.request_stop(); };
  daemon.serve();
  EXPECT_EQ(daemon.activity.read().totals.cancelled, 1);
}

TEST(Batch, ALongPromptKeepsItsChunksAndSharesTheTimeEvenly) {
  Daemon daemon({.chunk_tokens = 100, .sequences = 2});
  daemon.backend.times = {.window = 1.0 / 16, .chunk = 1};
  const Transcript& decoder = daemon.submit(counting_from(1, 1, 200));
  daemon.backend.during[1] = [&] { daemon.submit(counting_from(5, 1000, 1)); };
  daemon.serve();
  Daemon alone({.chunk_tokens = 100});
  alone.ask(counting_from(5, 1000, 1));

  std::erase_if(daemon.backend.steps, [](const std::string& step) { return step.ends_with("+1"); });
  EXPECT_EQ(daemon.backend.steps, alone.backend.steps);
  EXPECT_NEAR(daemon.clients[1].times[0], 2 * alone.backend.now, 1);
  for (size_t i = 1; i < decoder.times.size(); ++i) EXPECT_LT(decoder.times[i] - decoder.times[i - 1], 1.5);
}

TEST(Batch, EachLayerOfAChunkMovesTheHeartbeat) {
  Daemon daemon({.chunk_tokens = 500, .layers = 40});
  std::set<uint64_t> heartbeats;
  daemon.backend.between_layers = [&] { heartbeats.insert(daemon.activity.read().updates); };
  daemon.ask(counting_from(7, 500, 1));
  EXPECT_EQ(heartbeats.size(), 39);
}

TEST(Batch, AChunkPausesOnlyWhileOthersWait) {
  Daemon daemon({.chunk_tokens = 500, .sequences = 2, .layers = 40});
  daemon.backend.times = {.chunk = 2};
  daemon.ask(counting_from(7, 1000, 1));
  EXPECT_EQ(daemon.backend.pauses, 0);

  const Transcript& long_one = daemon.submit(counting_from(5, 1000, 1));
  const double arrival = daemon.backend.now + 1;
  const Transcript* other = nullptr;
  daemon.backend.between_layers = [&] {
    if (other == nullptr && daemon.backend.now > arrival) other = &daemon.submit(counting_from(1, 1, 100));
  };
  daemon.serve();
  EXPECT_EQ(long_one.tokens.size(), 1);
  ASSERT_EQ(other->tokens.size(), 100);
  EXPECT_LT(other->times[0] - arrival, 0.3);
  for (size_t i = 1; i < other->times.size(); ++i) EXPECT_LT(other->times[i] - other->times[i - 1], 0.3);
}

TEST(Batch, ACancelledChunkEndsWithinALayerAndKeepsTheEarlierChunks) {
  for (const uint64_t state_bytes : {0, 64}) {
    for (const int whole_chunks : {0, 2}) {
      Daemon daemon({.state_bytes = state_bytes, .chunk_tokens = 500, .layers = 10});
      const Request request = counting_from(5, 2000, 1);
      Transcript& client = daemon.submit(request);
      const double cancelled_at = whole_chunks + 0.35;
      daemon.backend.between_layers = [&] {
        if (daemon.backend.now > cancelled_at) client.cancel.request_stop();
      };
      daemon.serve();
      EXPECT_NEAR(daemon.backend.now, cancelled_at, 0.1);
      EXPECT_EQ(daemon.ask(request).timings.cached_tokens, 500 * whole_chunks);
    }
  }
}

TEST(Batch, ShortPromptsPassALongOneButCannotStarveIt) {
  Daemon daemon({.chunk_tokens = 100, .sequences = 2});
  const Transcript& long_one = daemon.submit(counting_from(5, 1000, 1));
  daemon.backend.during[0] = [&] {
    for (int i = 0; i < 60; ++i) daemon.submit(counting_from(50 + i, 100, 1));
  };
  daemon.serve();
  EXPECT_LT(daemon.clients[1].times[0], 2.5);
  EXPECT_LT(long_one.times[0], 22);
}

TEST(Batch, RequestsThatArriveTogetherReadTheirSystemPromptOnce) {
  for (const uint64_t state_bytes : {0, 64}) {
    Daemon daemon({.state_bytes = state_bytes, .chunk_tokens = 512, .sequences = 4});
    for (int i = 0; i < 4; ++i) {
      Request request = counting_from(0, 2016, 50);
      request.prompt[2000] = 210 + i;
      request.save_points = {2000};
      daemon.submit(request);
    }
    daemon.serve();
    for (int i = 0; i < 4; ++i) EXPECT_EQ(daemon.clients[i].timings.cached_tokens, i == 0 ? 0 : 2000);
    EXPECT_LT(daemon.clients[3].times.front(), daemon.clients[0].times.back());
  }
}

TEST(Batch, RequestsOfDifferentScopesNeitherShareNorWaitForAPrefix) {
  for (const uint64_t state_bytes : {0, 64}) {
    const auto serve = [&](Token first_of_second, const char* scope_of_second) {
      Daemon daemon({.state_bytes = state_bytes, .chunk_tokens = 512, .sequences = 2});
      Request request = counting_from(0, 2020, 5);
      request.save_points = {2000};
      daemon.submit(request);
      request.prompt.resize(2010);
      request.prompt[0] = first_of_second;
      request.cache_scope = scope_of_second;
      daemon.submit(request);
      daemon.serve();
      EXPECT_EQ(daemon.clients[1].timings.cached_tokens, 0);
      return daemon.backend.steps;
    };
    EXPECT_EQ(serve(0, "another user"), serve(210, ""));
  }
}

TEST(Batch, ConversationsThatTakeTurnsEachKeepASequence) {
  Daemon daemon({.chunk_tokens = 512, .sequences = 2});
  std::array requests{counting_from(0, 300, 5), counting_from(1, 400, 5)};
  for (const int turn : {0, 1, 0, 0, 1, 1, 0}) {
    Tokens& prompt = requests[turn].prompt;
    const Tokens reply = daemon.ask(requests[turn]).tokens;
    prompt.insert(prompt.end(), reply.begin(), reply.end());
  }
  EXPECT_EQ(daemon.clients.back().timings.cached_tokens, 314);
  EXPECT_THAT(daemon.backend.copies, testing::FieldsAre(testing::_, 0, 0, 0));
}

TEST(Batch, NoRequestWaitsForAPrefixThatTheCacheCannotKeep) {
  for (const auto& [state_bytes, limit] : {std::pair<uint64_t, uint64_t>(0, 0), {64, 0}, {64, 32}}) {
    const auto steps = [&](Token first_of_second) {
      Daemon daemon({.state_bytes = state_bytes, .chunk_tokens = 512, .sequences = 2});
      daemon.prompts.set_limit(limit);
      Request request = counting_from(0, 2020, 5);
      request.save_points = {550};
      daemon.submit(request);
      request.prompt.resize(600);
      request.prompt[0] = first_of_second;
      request.save_points = {};
      daemon.submit(request);
      daemon.serve();
      return daemon.backend.steps;
    };
    EXPECT_EQ(steps(0), steps(7)) << state_bytes << ", " << limit;
  }
}

TEST(Batch, APrefixThatCannotPassThroughRamStaysWhereItIs) {
  Daemon daemon({.state_bytes = 0, .token_bytes = 4096, .chunk_tokens = 512, .sequences = 2});
  daemon.prompts.set_limit(64 * kKiB);
  const Request request = counting_from(0, 500, 5);
  daemon.submit(request);
  daemon.submit(request);
  daemon.serve();
  EXPECT_EQ(daemon.clients[1].timings.cached_tokens, 0);
  EXPECT_EQ(daemon.ask(request).timings.cached_tokens, 499);
}

TEST(Batch, BadLogitsAndCancellationLeaveTheNeighboursAlone) {
  Daemon daemon({.sequences = 3});
  daemon.backend.poison = 13;
  const Transcript& poisoned = daemon.submit(counting_from(10, 1, 9));
  Transcript& gone = daemon.submit(counting_from(20, 1, 9));
  const Transcript& neighbour = daemon.submit(counting_from(30, 1, 6));
  daemon.backend.during[4] = [&] { gone.cancel.request_stop(); };
  daemon.serve();
  EXPECT_THAT(poisoned.text, HasSubstr("not finite"));
  EXPECT_THAT(gone.tokens, ElementsAre(21, 22, 23));
  EXPECT_THAT(neighbour.tokens, ElementsAre(31, 32, 33, 34, 35, 36));
  const Totals totals = daemon.activity.read().totals;
  EXPECT_EQ(std::tuple(totals.completed, totals.cancelled, totals.failed), std::tuple(1, 1, 1));
}

TEST(Batch, ATaskForBetweenRequestsWaitsForThemAndHoldsBackNone) {
  Daemon daemon({.sequences = 2});
  for (const int max_tokens : {3, 9, 3, 3}) daemon.submit(counting_from(max_tokens, 1, max_tokens));
  std::vector<uint64_t> completed;
  const auto note = [&] { completed.push_back(daemon.activity.read().totals.completed); };
  daemon.backend.during[2] = [&] {
    daemon.queue.post({.when = ControlTask::When::between_requests, .run = note});
    daemon.queue.post({.run = note});
  };
  daemon.serve();
  note();
  EXPECT_THAT(completed, ElementsAre(0, 4, 4));
}

TEST(Batch, AChangeOfThePrefillSettingsWaitsOnlyForAHalfReadPrompt) {
  Daemon daemon({.chunk_tokens = 100, .sequences = 4});
  const Transcript& long_reply = daemon.submit(counting_from(1, 300, 200));
  daemon.backend.during[0] = [&] {
    daemon.queue.post({.run = [&] { daemon.scheduler.set_prefill({.chunk_tokens = 30}); }});
    daemon.submit(counting_from(50, 400, 1));
    daemon.submit(counting_from(70, 60, 1));
  };
  daemon.serve();
  EXPECT_THAT(std::span(daemon.backend.steps).first(100), testing::Contains("prefill 0+30"));
  std::erase_if(daemon.backend.steps, [](const std::string& step) { return step.starts_with("decode"); });
  daemon.backend.steps.resize(5);
  EXPECT_THAT(daemon.backend.steps, ElementsAre("prefill 0+100", "prefill 0+52", "prefill 100+100",
                                                "prefill 200+92", "prefill 0+30"));
  EXPECT_LT(daemon.clients[2].times.back(), long_reply.times[0]);
}

TEST(Batch, ARequestWaitsForRoomAndAShortOnePassesIt) {
  Daemon daemon({.chunk_tokens = 500, .sequences = 4, .room_tokens = 5500});
  const Transcript& first = daemon.submit(counting_from(1, 2000, 300));
  const Transcript& second = daemon.submit(counting_from(2, 3000, 300));
  const Transcript& short_one = daemon.submit(counting_from(3, 10, 5));
  daemon.serve();
  EXPECT_EQ(daemon.activity.read().totals.completed, 3);
  EXPECT_LT(short_one.times.back(), first.times.back());
  EXPECT_GT(second.times.front(), first.times.back());
}

TEST(Batch, ShortRequestsCannotStarveTheOldest) {
  Daemon daemon({.chunk_tokens = 500, .sequences = 4, .room_tokens = 4096});
  daemon.submit(counting_from(1, 10, 20));
  const Transcript& large = daemon.submit(counting_from(2, 3500, 1));
  for (int i = 0; i < 30; ++i) daemon.submit(counting_from(10 + i, 10, 5 + i));
  daemon.serve();
  EXPECT_LT(large.times.back(), daemon.clients[12].times.front());
}

TEST(Batch, ConversationsThatTakeTurnsInLittleRoomKeepTheirPrefixes) {
  for (const uint64_t state_bytes : {0, 64}) {
    Daemon daemon({.state_bytes = state_bytes, .chunk_tokens = 500, .sequences = 4, .room_tokens = 4096});
    std::vector<Request> turns(5);
    for (int i = 0; i < std::ssize(turns); ++i) turns[i] = counting_from(i, 1500, 30);
    for (int round = 0; round < 4; ++round) {
      daemon.clients.clear();
      for (const Request& turn : turns) daemon.submit(turn);
      daemon.serve();
      for (size_t i = 0; i < turns.size(); ++i) {
        Tokens& prompt = turns[i].prompt;
        EXPECT_EQ(daemon.clients[i].timings.cached_tokens, round == 0 ? 0 : prompt.size() - 301);
        prompt.insert(prompt.end(), daemon.clients[i].tokens.begin(), daemon.clients[i].tokens.end());
        prompt.resize(prompt.size() + 300, 7);
      }
    }
  }
}

TEST(Batch, AFailedReadFailsOnlyTheRequestThatNeededIt) {
  Daemon daemon({.sequences = 2});
  const Transcript& spared = daemon.submit(counting_from(1, 1, 5));
  const Transcript& spoiled = daemon.submit(counting_from(20, 1, 5));
  daemon.backend.during[3] = [] { throw backend::ReadError("Input/output error", 0b10); };
  daemon.serve();
  EXPECT_THAT(spared.tokens, ElementsAre(2, 3, 4, 5, 6));
  EXPECT_THAT(spoiled.text, testing::EndsWith("Input/output error"));
}

TEST(Batch, ADeviceFaultEndsEveryRequestAndTheTasksThatWait) {
  Daemon daemon({.sequences = 2});
  daemon.submit(counting_from(1, 1, 9));
  daemon.submit(counting_from(2, 1, 9));
  std::string told;
  daemon.backend.during[2] = [&] {
    daemon.queue.post({.when = ControlTask::When::between_requests,
                       .fail = [&](const RequestError& error) { told = error.what(); }});
  };
  daemon.backend.during[4] = [] { throw DeviceFault("the GPU stalled"); };
  EXPECT_THROW(daemon.serve(), DeviceFault);
  for (const Transcript& client : daemon.clients)
    EXPECT_THAT(client.text, testing::EndsWith("the GPU stalled"));
  EXPECT_EQ(told, "the GPU stalled");
}

// A model that recites `script` over and over from position 0, unless sampling, penalties or a mask lead it
// astray. A few other tokens come close, which ones depending on the text. `slips` is how often it prefers
// another.
FakeBackend::Logits reciter(std::string_view script, int slips = 0) {
  const Tokens tokens = token_info().tokenizer.encode(script, ControlTokens::recognise);
  return [=](std::span<const Token> text, std::span<float> logits) {
    test::Random random(text.size() * 1000 + text.back());
    for (int i = 0; i < 4; ++i) logits[tokens[random.below(std::ssize(tokens))]] = 6 + random.normal() / 4;
    logits[tokens[(text.size() - 1) % tokens.size()]] = random.below(100) < slips ? 5 : 10;
  };
}

constexpr std::string_view kProse = "The quick brown fox jumps over the lazy dog. ";
constexpr std::string_view kThoughts =
    R"(so, so, so, so, so, so, so, so</think>{"a":[1,2,1,2,1,2,1,2,1,2,1,2]}<|im_end|>)";
constexpr std::string_view kScriptedCall =
    "<tool_call>\n<function=say>\n<parameter=text>\nla la la la la la la la la "
    "la\n</parameter>\n</function>\n"
    "</tool_call><|im_end|>";

struct Scripted {
  std::string_view name;
  std::string_view script;
  Request request;
};

std::vector<Scripted> scripted_requests() {
  const grammar::Grammar json = grammar::Grammar::json_object();
  const std::vector<tools::Tool> tools{
      {"say", R"({"type": "object", "properties": {"text": {"type": "string"}}})"}};
  std::vector<Scripted> all{
      {"plain", kProse, {}},
      {"penalties",
       kProse,
       {.sampling = {.presence_penalty = 1.5, .frequency_penalty = 0.03, .repetition_penalty = 1.1}}},
      {"bias", kProse, {.logit_bias = {{'q', -100}, {'e', 2}}}},
      {"grammar", kThoughts, {.reasoning = Reasoning::open, .constraint = json}},
      {"a stop within reasoning",
       "so, so, so, so, so, so, so, so<|im_end|>",
       {.reasoning = Reasoning::open, .constraint = json}},
      {"tool choice",
       kScriptedCall,
       {.tools = std::make_shared<const tools::ToolSchemas>(tools),
        .constraint = grammar::Grammar::tool_calls(tools, {CallForm::xml}, grammar::CallCount::one)}}};
  const std::vector<tools::Tool> strict{{"say", tools[0].parameters, true}};
  all.push_back({"strict tool",
                 kScriptedCall,
                 {.tools = std::make_shared<const tools::ToolSchemas>(strict),
                  .strict_calls = grammar::Grammar::strict_calls(strict, {})}});
  // Each ending at every place in a window.
  for (int shift = 0; shift < kMaxWindow; ++shift) {
    all.push_back({"limit", kProse, {.max_tokens = 120 + shift}});
    all.push_back({"budget", kProse, {.reasoning = Reasoning::open, .thinking_budget = 100 + shift}});
    all.push_back(
        {"stop string", kThoughts, {.stop_strings = {std::string(kThoughts.substr(24 + shift, 8))}}});
  }
  return all;
}

// The context ends each reply that nothing else does.
TEST(Speculation, ChangesNoEventAndNothingThatTheCacheKeeps) {
  enum class Source { lookup, right_drafts, some_right_drafts };
  for (const Source source : {Source::lookup, Source::right_drafts, Source::some_right_drafts}) {
    for (auto [name, script, request] : scripted_requests()) {
      SCOPED_TRACE(fmt::format("{}, source {}", name, static_cast<int>(source)));
      Daemon plain({.context = 160});
      Daemon drafting({.context = 160}, kMaxDrafts);
      plain.backend.model = drafting.backend.model = reciter(script);
      if (source != Source::lookup)
        drafting.backend.draft_layer = reciter(script, source == Source::right_drafts ? 0 : 25);
      request.top_logprobs = 1;
      for (const int seed : {0, 1, 2}) {
        request.prompt = {seed};
        request.seed = seed;
        request.sampling.temperature = seed == 0 ? 0 : 0.9F;
        request.sampling.top_k = 3;
        ASSERT_EQ(drafting.ask(request).text, plain.ask(request).text);

        Request next{.prompt = plain.clients.back().tokens, .max_tokens = 0};
        next.prompt.insert(next.prompt.begin(), seed);
        ASSERT_EQ(drafting.ask(next).timings.cached_tokens, std::ssize(next.prompt) - 1);
      }
      const Totals totals = drafting.activity.read().totals;
      EXPECT_GT(totals.accepted_tokens, 5);
      EXPECT_LT(drafting.backend.steps.size(), plain.backend.steps.size());
    }
  }
}

TEST(Speculation, ADraftLayerThatKnowsTheModelDrawsItsVeryTokens) {
  Daemon daemon({}, kMaxDrafts);
  daemon.backend.model = daemon.backend.draft_layer = [](std::span<const Token>, std::span<float>) {};
  daemon.scheduler.set_drafts({.most = kMaxDrafts, .min_p = 0});
  const Timings timings = daemon
                              .ask({.prompt = {1},
                                    .max_tokens = 400,
                                    .sampling = {.temperature = 1, .presence_penalty = 1},
                                    .ignore_eos = true})
                              .timings;
  EXPECT_EQ(timings.accepted_tokens, timings.drafted_tokens);
  EXPECT_GT(timings.accepted_tokens, 300);
  EXPECT_EQ(std::ssize(daemon.backend.steps), 400 - timings.accepted_tokens);
  EXPECT_TRUE(daemon.activity.read().draft_layer);
}

TEST(Speculation, GainsWithinAConstrainedAnswer) {
  Daemon daemon({}, kMaxDrafts);
  daemon.backend.model = daemon.backend.draft_layer = reciter(kScriptedCall);
  Request request = scripted_requests()[5].request;
  request.prompt = {1};
  const Timings timings = daemon.ask(request).timings;
  EXPECT_GT(timings.accepted_tokens, timings.generated_tokens / 2);
}

TEST(Speculation, WrongDraftsCostUnderTwoPercentAndNoneAreMadeWhenItIsOff) {
  Daemon off({});
  Daemon on({}, kMaxDrafts);
  for (Daemon* daemon : {&off, &on}) {
    daemon->backend.times = {.window = 0.01, .further_row = 0.01, .draft = 0.003};
    daemon->backend.draft_layer = [](std::span<const Token>, std::span<float> logits) { logits[0] = 100; };
    daemon->ask(counting_from(1, 1, 250));
  }
  EXPECT_EQ(off.backend.layer_drafts, 0);
  EXPECT_GT(on.backend.layer_drafts, 0);
  EXPECT_LT(on.backend.now, 1.02 * off.backend.now);
}

// Waves of requests that extend, cut and repeat earlier ones, between cancellations, failures and changes of
// limit.
void serve_random_waves(unsigned seed) {
  test::Random random(seed);
  Daemon daemon({.state_bytes = seed % 2 * 2048, .chunk_tokens = 128, .sequences = 2 + random.below(7)},
                kMaxDrafts);
  Daemon alone({.chunk_tokens = 4096});
  daemon.backend.model = alone.backend.model = reciter(kProse);
  daemon.backend.draft_layer = reciter(kProse, 10);
  std::vector<Tokens> texts{{}};
  for (int wave = 0; wave < 20; ++wave) {
    std::vector<Request> requests;
    daemon.clients.clear();
    for (int count = 1 + random.below(9); count > 0; --count) {
      Tokens prompt = texts[texts.size() - 1 - random.below(std::min<int>(std::ssize(texts), 8))];
      if (random.below(4) == 0 || prompt.size() > 1500)
        prompt.resize(random.below(std::ssize(prompt) + 1) / 2);
      for (const Token token : random.tokens(1 + random.below(random.below(4) == 0 ? 1200 : 20), 200))
        prompt.push_back(token);
      requests.push_back({.prompt = prompt,
                          .max_tokens = random.below(20),
                          .cache_prompt = random.below(10) != 0,
                          .sampling = {.temperature = 0.8F},
                          .seed = wave,
                          .top_logprobs = 1});
      if (random.below(2) == 0) requests.back().save_points = {random.below(std::ssize(prompt))};
      daemon.submit(requests.back());
    }
    const auto now_and_then = [&](int odds, const std::function<void()>& action) {
      if (random.below(odds) == 0) daemon.backend.during[random.below(20)] = action;
    };
    daemon.backend.steps.clear();
    daemon.backend.during.clear();
    now_and_then(2, [&] { daemon.clients[0].cancel.request_stop(); });
    now_and_then(8, [] { throw Error("a failed step"); });
    now_and_then(3, [&] {
      daemon.queue.post({.run = [&] { daemon.prompts.set_limit(uint64_t{1} << (13 + random.below(9))); }});
    });
    daemon.serve();

    EXPECT_LE(daemon.prompts.status().bytes, daemon.prompts.status().limit_bytes);
    for (size_t i = 0; i < requests.size(); ++i) {
      const Transcript& client = daemon.clients[i];
      if (!client.cancel.stop_requested() && !client.text.ends_with("a failed step")) {
        ASSERT_EQ(client.text, alone.ask(requests[i]).text);
      }
      Tokens& text = texts.emplace_back(requests[i].prompt);
      text.insert(text.end(), client.tokens.begin(), client.tokens.end());
    }
  }
  EXPECT_GT(daemon.activity.read().totals.cached_tokens, 0);
  EXPECT_GT(daemon.activity.read().totals.accepted_tokens, 0);
  daemon.prompts.set_limit(0);
  EXPECT_THAT(daemon.prompts.status(), testing::FieldsAre(0, 0, 0, 0, 0, 0, 0));
}

TEST(Batch, GivesEveryRandomRequestWhatItGetsAloneWithoutDrafts) {
  for (unsigned seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    serve_random_waves(seed);
  }
}

}  // namespace
}  // namespace strata
