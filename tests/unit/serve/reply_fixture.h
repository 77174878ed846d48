// Drives a Reply with a model that has its words ready.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/base/strings.h"
#include "engine/serve/reply/reply.h"
#include "tests/support/tiny_model.h"

namespace strata::serve {

// The pieces as one text, with reasoning in parentheses and calls in brackets. Each must be valid by itself.
inline std::string show(const tools::Segments& pieces) {
  std::string reasoning;
  std::string rest;
  const auto checked = [](const std::string& text) {
    EXPECT_EQ(valid_utf8(text), text);
    EXPECT_NE(text, "");
    return text;
  };
  for (const tools::Segment& piece : pieces) {
    if (const auto* text = std::get_if<tools::Text>(&piece)) {
      (text->part == tools::Part::reasoning ? reasoning : rest) += checked(text->text);
    } else if (const auto* start = std::get_if<tools::CallStarted>(&piece)) {
      rest += "[call " + checked(start->name);
    } else if (const auto* arguments = std::get_if<tools::Arguments>(&piece)) {
      rest += checked(arguments->json);
    } else {
      rest += std::get<tools::CallEnded>(piece).complete ? "]" : "...]";
    }
  }
  return reasoning.empty() ? rest : "(" + reasoning + ")" + rest;
}

class ReplyTest : public testing::Test {
 protected:
  explicit ReplyTest(text::Tokenizer tokens) : tokenizer(std::move(tokens)) {}

  // The model wants to say `output` and stop. It passes over tokens that the mask forbids, and says the first
  // allowed of `fillers` when none is left.
  std::string generate(const Request& request, std::string_view output, std::string_view fillers = "") {
    return generate(request, tokenizer.encode(output, text::ControlTokens::recognise), fillers);
  }

  std::string generate(const Request& request, std::vector<Token> wishes, std::string_view fillers = "") {
    wishes.push_back(test::kEndOfTurn);
    Reply reply(request, *token_info, RamLease(ram));
    backend::Readout readout;
    tools::Segments pieces;
    read.clear();
    for (auto wish = wishes.begin(); !reply.finish_reason();) {
      reply.steer(readout);
      const auto allowed = [&](Token token) {
        return readout.allowed.empty() || (readout.allowed[token / 32] >> token % 32 & 1) != 0;
      };
      Token token = readout.sampler.given;
      if (token == kNoToken) {
        wish = std::find_if(wish, wishes.end() - 1, allowed);
        token = allowed(*wish) ? *wish : fillers.at(std::ranges::find_if(fillers, allowed) - fillers.begin());
        if (wish != wishes.end() - 1) ++wish;
      }
      const Delta delta = reply.accept({.chosen = {token}});
      read += tokenizer.bytes(delta.token.chosen.token);
      pieces.insert(pieces.end(), delta.pieces.begin(), delta.pieces.end());
    }
    reason = reply.finish_reason();
    reasoning_tokens = reply.reasoning_tokens();
    return show(pieces);
  }

  const text::Tokenizer tokenizer;
  std::optional<TokenInfo> token_info{std::in_place, tokenizer, tokenizer.size()};
  const std::shared_ptr<RequestRam> ram = std::make_shared<RequestRam>([] {});
  std::optional<FinishReason> reason;
  int reasoning_tokens = 0;
  std::string read;  // what the model is given back
};

}  // namespace strata::serve
