// What it costs to verify drafts: the time of a step with 1 to 8 rows of one sequence, after a prompt of
// 4,096.
//
//   bench_window MODEL     prints the median seconds, by the number of rows, as a JSON list
//
// The model is a stand-in, so that right drafts are known. All its experts must fit on the GPU.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>

#include "engine/base/error.h"
#include "engine/base/platform/threads.h"
#include "engine/serve/open_backend.h"

namespace strata {
namespace {

using namespace backend;
using namespace serve;

constexpr int kContext = 8192;
constexpr int kPromptTokens = 4096;
constexpr Token kFirstId = 1000;
constexpr int kWarmRounds = 3;
constexpr int kRounds = 51;

class Counter {
 public:
  explicit Counter(Backend& backend) : backend_(backend), ids_(kContext) {
    std::iota(ids_.begin(), ids_.end(), kFirstId);
    while (length_ < kPromptTokens) {
      std::vector<Row> chunk(std::min(backend.chunk_tokens(), kPromptTokens - length_));
      for (Row& row : chunk) row.text = text(++length_);
      backend.prefill(chunk);
    }
  }

  // Every draft is kept. Whatever a back end leaves for later is paid for by the next step, so steps of
  // one size should follow each other.
  double step_seconds(int count) {
    std::array<Readout, kMaxWindow> readouts{};
    std::array<Row, kMaxWindow> rows;
    for (int r = 0; r < count; ++r)
      rows[r] = {.text = text(++length_), .readout = &readouts[r], .draft = r > 0};
    const auto start = std::chrono::steady_clock::now();
    backend_.decode(std::span(rows).first(count));
    if (count > 1) backend_.keep_drafts(0, count - 1);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    for (int r = 0; r < count; ++r) {
      if (readouts[r].choice.chosen.token != rows[r].token() + 1)
        throw Error("the model miscounted after {}, in row {} of {}", rows[r].token(), r + 1, count);
    }
    return time.count();
  }

 private:
  [[nodiscard]] std::span<const Token> text(int length) const { return std::span(ids_).first(length); }

  Backend& backend_;
  std::vector<Token> ids_;
  int length_ = 0;
};

void report(const char* model) {
  const gguf::Files files(model);
  const CpuPlan cpus = plan_cpus(probe_machine());
  const auto backend =
      open_backend(files, {.device = {DeviceChoice::Kind::cuda}, .context = kContext}, cpus, {});
  place_this_thread(ThreadRole::decode, {cpus.decode});
  if (const BackendStatus status = backend->status(); status.resident_experts < status.experts)
    throw Error("only {} of the {} experts fit on this card", status.resident_experts, status.experts);

  Counter counter(*backend);
  std::array<std::vector<double>, kMaxWindow> times;
  static_assert(kPromptTokens + (kWarmRounds + kRounds) * kMaxWindow * (kMaxWindow + 1) <= kContext);
  for (int round = -kWarmRounds; round < kRounds; ++round) {
    for (int rows = 1; rows <= kMaxWindow; ++rows) {
      counter.step_seconds(rows);
      const double seconds = counter.step_seconds(rows);
      if (round >= 0) times[rows - 1].push_back(seconds);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& own : times) {
    std::ranges::sort(own);
    medians.push_back(own[kRounds / 2]);
  }
  fmt::print("[{}]\n", fmt::join(medians, ", "));
}

}  // namespace
}  // namespace strata

int main(int count, char** arguments) try {
  if (count != 2) throw strata::Error("usage: bench_window MODEL");
  strata::report(arguments[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
