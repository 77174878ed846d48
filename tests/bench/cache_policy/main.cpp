// Holds the expert cache's policy against LRU and the offline optimum, on the same routing trace.
//
//   bench_cache_policy record MODEL TRACE SHARE
//       decodes consecutive ids on the GPU at the default settings, with that share of the experts resident,
//       and saves their choices
//   bench_cache_policy replay TRACE
//       needs no GPU. `make interop` replays a trained model's routing on real text
#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <set>
#include <sstream>
#include <utility>

#include "engine/backend/expert_cache/residency.h"
#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/model/shape.h"
#include "engine/serve/open_backend.h"

namespace strata {
namespace {

using namespace backend;
using namespace model;
using namespace serve;

constexpr int kSteps = 3000;     // that `record` takes
constexpr int kWarmSteps = 500;  // not counted

// On disk it is text: the first two numbers, then each step's experts on a line.
struct Trace {
  int layers = 0;
  int experts_per_layer = 0;
  std::vector<ExpertId> uses;
  size_t steps = 0;

  [[nodiscard]] int experts() const { return layers * experts_per_layer; }
  [[nodiscard]] size_t per_step() const { return uses.size() / steps; }
  [[nodiscard]] bool counts(size_t use) const { return use >= kWarmSteps * per_step(); }
  [[nodiscard]] double percent(uint64_t hits) const {
    return 100.0 * static_cast<double>(hits) / static_cast<double>((steps - kWarmSteps) * per_step());
  }
};

// A cache that admits every miss at once, and then drops the expert that is worth least.
double ideal_hits(const Trace& trace, size_t slots, const std::vector<int64_t>& worth_after_use) {
  std::set<std::pair<int64_t, ExpertId>> held;
  std::vector<int64_t> worth(trace.experts());
  uint64_t hits = 0;
  for (size_t use = 0; use < trace.uses.size(); ++use) {
    const ExpertId expert = trace.uses[use];
    hits += held.erase({worth[expert], expert}) * (trace.counts(use) ? 1 : 0);
    held.emplace(worth[expert] = worth_after_use[use], expert);
    if (held.size() > slots) held.erase(held.begin());
  }
  return trace.percent(hits);
}

double lru_hits(const Trace& trace, size_t slots) {
  std::vector<int64_t> times(trace.uses.size());
  std::iota(times.begin(), times.end(), 0);
  return ideal_hits(trace, slots, times);
}

// Belady's rule: the expert whose next use is furthest away goes.
double optimal_hits(const Trace& trace, size_t slots) {
  std::vector<int64_t> worth(trace.uses.size());
  std::vector<int64_t> next_use(trace.experts(), INT64_MAX);
  for (auto use = std::ssize(trace.uses); use-- > 0;)
    worth[use] = -std::exchange(next_use[trace.uses[use]], use);
  return ideal_hits(trace, slots, worth);
}

// What any cache has to work with: how soon experts are used again, and how unevenly.
void print_locality(const Trace& trace) {
  std::vector<uint64_t> counts(trace.experts());
  std::vector<size_t> last_step(trace.experts(), SIZE_MAX / 2);
  uint64_t reused = 0;
  for (size_t use = 0; use < trace.uses.size(); ++use) {
    const size_t step = use / trace.per_step();
    const bool in_last_step = std::exchange(last_step[trace.uses[use]], step) + 1 == step;
    if (!trace.counts(use)) continue;
    reused += in_last_step ? 1 : 0;
    ++counts[trace.uses[use]];
  }
  std::ranges::sort(counts, std::greater());
  const auto hottest = [&](int percent) {
    return trace.percent(std::reduce(counts.begin(), counts.begin() + trace.experts() * percent / 100));
  };
  fmt::print(
      "a step uses {:.1f}% of the experts, and {:.1f}% of those were used by the step before; the hottest "
      "tenth, "
      "quarter and half get {:.1f}%, {:.1f}% and {:.1f}% of the uses\n",
      100.0 * static_cast<double>(trace.per_step()) / trace.experts(), trace.percent(reused), hottest(10),
      hottest(25), hottest(50));
}

struct NoMemory final : CacheMemory {
  int resize(int slabs) override { return slabs; }
  void copy(std::span<const Placed> /*experts*/) override {}
  void start_copy(std::span<const Placed> /*experts*/, uint64_t /*batch*/,
                  std::atomic<uint64_t>& /*landed*/) override {}
  void check() override {}
  void fill_ram(std::span<const Placed> /*experts*/, ReadPriority /*priority*/) override {}
};

// Strata's own books, with swaps between steps and every third miss fetched.
std::string replay_policy(const Trace& trace, Placement placement) {
  NoMemory memory;
  const ExpertSizes sizes(std::vector<uint64_t>(trace.layers, kMiB), trace.experts_per_layer);
  Residency residency(sizes, {0, trace.experts()}, plan_ram_slabs(sizes, UINT64_MAX), memory,
                      probe_machine().cores.front().cpus);
  residency.load_ram([](std::span<const Placed> /*experts*/) {});
  placement.adapt_overlap = false;
  residency.place(placement);
  uint64_t hits = 0;
  uint64_t misses = 0;
  for (size_t first = 0; first < trace.uses.size(); first += trace.per_step()) {
    residency.begin_step();
    const auto offered = residency.spares(0);
    std::vector<Slot> spares(offered.begin(), offered.end());
    residency.while_stepping();
    for (const ExpertId expert : std::span(trace.uses).subspan(first, trace.per_step())) {
      if (residency.cache().slot_of(expert) != kNoSlot) {
        hits += trace.counts(first) ? 1 : 0;
        residency.record(expert, ExpertSource::resident);
      } else if (++misses % 3 == 0 && !spares.empty()) {
        residency.record(expert, ExpertSource::fetched, spares.back());
        spares.pop_back();
      } else {
        residency.record(expert, ExpertSource::cpu);
      }
    }
    residency.end_step(0);
  }
  BackendStatus status;
  residency.describe(status);
  return fmt::format("{:.1f}% with {} swaps a step", trace.percent(hits), status.swaps.experts / trace.steps);
}

void replay(const char* path) {
  Trace trace;
  std::ifstream file(path);
  file >> trace.layers >> trace.experts_per_layer;
  for (std::string line; std::getline(file >> std::ws, line); ++trace.steps) {
    std::istringstream step(line);
    for (ExpertId expert = 0; step >> expert;) trace.uses.push_back(expert);
  }
  const auto is_expert = [&](ExpertId expert) { return expert >= 0 && expert < trace.experts(); };
  if (trace.steps <= kWarmSteps || trace.uses.empty() || trace.uses.size() % trace.steps != 0 ||
      !std::ranges::all_of(trace.uses, is_expert))
    throw Error("{} is no trace of more than {} steps; record one", path, kWarmSteps);

  print_locality(trace);
  for (const int percent : {10, 25, 50, 75}) {
    const int slots = trace.experts() * percent / 100;
    const Placement defaults{.expert_cache = {.slots = slots}};
    fmt::print("{}% resident: LRU {:.1f}%, optimum {:.1f}%, defaults {}\n", percent, lru_hits(trace, slots),
               optimal_hits(trace, slots), replay_policy(trace, defaults));
    for (const double decay : {0.97, 0.995, 1.0}) {
      fmt::print("  adapt-decay {}:", decay);
      for (const int swaps : {0, 32, 128}) {
        fmt::print("  {};", replay_policy(trace, {.expert_cache = defaults.expert_cache,
                                                  .adapt_swaps = swaps,
                                                  .adapt_decay = decay}));
      }
      fmt::print("\n");
    }
  }
}

void record(const char* model, const char* path, double share) {
  const gguf::Files files(model);
  const Shape shape = read_shape(files);
  Trace trace{shape.layer_count(), shape.mixture.experts};
  const auto slots = static_cast<int>(share * trace.experts());
  const auto backend = open_backend(
      files, {.device = {DeviceChoice::Kind::cuda}, .context = kSteps, .placement = {{.slots = slots}}},
      plan_cpus(probe_machine()), {});
  std::ofstream file(path);
  file << trace.layers << ' ' << trace.experts_per_layer << '\n';

  std::vector<Token> text;
  std::vector<float> before = backend->use_profile();
  uint64_t warm_hits = 0;
  for (int step = 0; step < kSteps; ++step) {
    if (step == kWarmSteps) warm_hits = backend->status().expert_counts.hits;
    text.push_back((1000 + step) % shape.vocabulary);
    const Row row{.text = text};
    backend->decode({&row, 1});
    std::vector<float> after = backend->use_profile();
    for (ExpertId expert = 0; expert < trace.experts(); ++expert) {
      if (after[expert] > before[expert]) file << trace.uses.emplace_back(expert) << ' ';
    }
    file << '\n';
    before = std::move(after);
  }
  if (!file.flush()) throw Error("cannot write {}", path);
  trace.steps = kSteps;
  print_locality(trace);
  fmt::print(
      "{:.0f}% resident, on the GPU at the defaults: {:.1f}% hits; LRU on the same trace {:.1f}%, the "
      "optimum {:.1f}%\n",
      100 * share, trace.percent(backend->status().expert_counts.hits - warm_hits), lru_hits(trace, slots),
      optimal_hits(trace, slots));
}

}  // namespace
}  // namespace strata

int main(int count, char** arguments) try {
  const std::string_view command = count > 1 ? arguments[1] : "";
  if (command == "record" && count == 5) {
    strata::record(arguments[2], arguments[3], std::stod(arguments[4]));
  } else if (command == "replay" && count == 3) {
    strata::replay(arguments[2]);
  } else {
    throw strata::Error("usage: bench_cache_policy record MODEL TRACE SHARE, or replay TRACE");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
