// `stratactl bench`: prefill and decode speed, timed at the client.
//
// Each run sends a prompt of consecutive token ids and decodes greedily. A stand-in model then counts on,
// which shows that the engine is right as well as fast. Runs take their ids from where the daemon's
// token totals have got to, so that no run, of this call or an earlier one, finds its experts cached
// because its tokens were seen before.
#pragma once

#include "ctl/client.h"

namespace strata::ctl {

struct BenchOptions {
  int prompt_tokens = 4096;
  int generated_tokens = 512;
  int runs = 5;  // After one to warm up.
  bool expect_counting = false;
};

void bench(const Client& daemon, const BenchOptions& options, bool as_json);

}  // namespace strata::ctl
