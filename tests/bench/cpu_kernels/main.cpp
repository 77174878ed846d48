// How fast the CPU kernels take weights from RAM, and how soon the pool returns a few experts.
//
// `--help` lists the options.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>

#include "engine/backend/workers/expert_runner.h"
#include "engine/base/json/writer.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/base/platform/memory.h"
#include "engine/base/platform/threads.h"
#include "engine/base/units.h"
#include "kernels/cpu/sampler.h"
#include "tests/bench/cpu_kernels/peer_kernels.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

using namespace backend;

// The size of a Flash-Next expert.
constexpr int kWidth = 2560;
constexpr int kInnerWidth = 640;

constexpr size_t kBytesPerThread = 96 * kMiB;  // With the least total, several times any cache.
constexpr size_t kLeastBytes = 256 * kMiB;
constexpr double kSecondsPerPass = 0.02;
constexpr int kPasses = 3;  // The best counts, since disturbances only ever slow a pass.

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class Bench {
 public:
  explicit Bench(const CpuSet& workers)
      : pool_(workers),
        threads_(pool_.workers() + 1),
        memory_(std::max(kLeastBytes, threads_ * kBytesPerThread)) {
    for (const cpu::Isa isa : cpu::kAllIsas) {
      if (cpu::is_supported(isa)) isas_.push_back(isa);
    }
  }

  // Returns the same figures as JSON.
  std::string report_formats(const std::optional<PeerKernels>& peer) {
    const double limit = read_speed();
    fmt::print("GB/s of weights from RAM, threads: {}, rows of {}. A prefetching read loop: {:.1f}\n",
               threads_, kWidth, limit / 1e9);
    fmt::print("In brackets: the share of that{}\n\n{:<8}", peer ? ", and the ratio to llama.cpp" : "",
               "format");
    if (peer) fmt::print("{:>10}", "llama.cpp");
    for (const cpu::Isa isa : isas_) fmt::print("{:>22}", cpu::isa_name(isa));
    fmt::print("{:>17}\n", "best, 8 vectors");

    json::Writer out;
    out.begin_object().field("threads", threads_).field("read_loop", limit).key("formats").begin_object();
    for (const Format format : kAllFormats) {
      const RandomMatrix weights(random_, format, kWidth, kInnerWidth);
      fill_with(weights.bytes);
      fmt::print("{:<8}", format_name(format));
      out.key(format_name(format)).begin_object();
      const double theirs = peer ? peer_speed(weights.matrix, *peer) : 0;
      if (peer) {
        fmt::print("{:10.1f}", theirs / 1e9);
        out.field("peer", theirs);
      }
      for (const cpu::Isa isa : isas_) {
        const double speed = multiply_speed(weights.matrix, isa, 1);
        const std::string ratio = peer ? fmt::format(", {:4.1f}x", speed / theirs) : "";
        fmt::print("{:>22}", fmt::format("{:.1f} ({:3.0f}%{})", speed / 1e9, 100 * speed / limit, ratio));
        out.field(cpu::isa_name(isa), speed);
      }
      fmt::print("{:17.1f}\n", multiply_speed(weights.matrix, isas_.back(), kMaxWindow) / 1e9);
      out.end();
    }
    return out.end().end().take();
  }

  // In bytes a second, like the other speeds.
  double read_speed() {
    fill_with(std::vector<uint8_t>(kMiB, 1));
    std::atomic<uint64_t> total = 0;
    return stream([&](const uint8_t* piece) {
      uint64_t sum = 0;
      for (size_t at = 0; at < piece_bytes_; at += kCacheLine) {
        __builtin_prefetch(piece + at + 4096, 0, 2);
        sum += piece[at];
      }
      total += sum;
    });
  }

  void report_experts() {
    fmt::print("\nMedian microseconds for a batch of experts from RAM, {}\n\n{:<16}{:>6}{:>8}{:>8}{:>8}\n",
               cpu::isa_name(cpu::best_isa()), "gate, down", "MB", 1, 2, 4);
    for (const auto& [inner, down] : {std::pair{Format::IQ2_XS, Format::Q2_0},
                                      {Format::IQ3_XXS, Format::Q2_0},
                                      {Format::IQ3_S, Format::IQ4_NL},
                                      {Format::Q4_K, Format::Q5_1}}) {
      RandomMatrix gate(random_, inner, kWidth, kInnerWidth);
      RandomMatrix last(random_, down, kInnerWidth, kWidth);
      std::vector<uint8_t> bytes;
      for (const auto* part : {&gate, &gate, &last})
        bytes.insert(bytes.end(), part->bytes.begin(), part->bytes.end());
      fill_with(bytes);
      const auto gate_bytes = static_cast<uint32_t>(gate.bytes.size());
      const ExpertLayout layout{{gate.matrix, gate.matrix, last.matrix},
                                gate_bytes,
                                2 * gate_bytes,
                                static_cast<uint32_t>(bytes.size())};
      fmt::print("{:<8}{:<8}{:6.2f}", format_name(inner), format_name(down), layout.bytes / 1e6);
      for (const int count : {1, 2, 4}) fmt::print("{:8.1f}", batch_seconds(layout, count) * 1e6);
      fmt::print("\n");
    }
  }

  void report_sampler() {
    constexpr int kVocabulary = 248320;
    const std::vector<float> logits = random_.floats(kVocabulary, 3);
    cpu::TokenSampler chooser(kVocabulary);
    const auto microseconds = [&](const Sampler& sampler) {
      return 1e6 * median(9, [&] { chooser.choose(logits, sampler, 0); });
    };
    fmt::print(
        "\nMicroseconds to choose among {} tokens: greedy {:.0f}, top-k 20 {:.0f}, top-p alone {:.0f}\n",
        kVocabulary, microseconds({}), microseconds({.temperature = 1, .top_k = 20, .top_p = 0.95F}),
        microseconds({.temperature = 1, .top_p = 0.95F}));
  }

 private:
  template <class Work>
  static double median(int runs, const Work& work) {
    std::vector<double> times(runs);
    for (double& time : times) time = seconds_for(work);
    std::ranges::sort(times);
    return times[runs / 2];
  }

  // Repeats `piece` through the memory. The first copies, where reading starts, have left the caches by the
  // end.
  void fill_with(const std::vector<uint8_t>& piece) {
    piece_bytes_ = piece.size();
    next_piece_ = 0;
    pool_.run(static_cast<int>(memory_.size() / piece_bytes_),
              [&](int, int) { std::ranges::copy(piece, next_piece()); });
  }

  uint8_t* next_piece() {
    return memory_.data() + next_piece_++ % (memory_.size() / piece_bytes_) * piece_bytes_;
  }

  // Every thread takes pieces until the time is up.
  template <class Work>
  double stream(const Work& work) {
    double best = 0;
    for (int pass = 0; pass < kPasses; ++pass) {
      const size_t first = next_piece_;
      const double seconds = seconds_for([&] {
        pool_.run(threads_, [&](int, int) {
          for (double spent = 0; spent < kSecondsPerPass;) spent += seconds_for([&] { work(next_piece()); });
        });
      });
      best = std::max(best, static_cast<double>((next_piece_ - first) * piece_bytes_) / seconds);
    }
    return best;
  }

  double multiply_speed(const Matrix& shape, cpu::Isa isa, int vectors) {
    const cpu::Kernels& kernels = cpu::kernels_for(isa);
    std::vector<cpu::Stripe> stripes(cpu::stripes_for(kMaxWindow * kWidth));
    kernels.quantize(inputs_.data(), kMaxWindow * kWidth, stripes.data());
    return stream([&](const uint8_t* piece) {
      float outputs[kMaxWindow][kInnerWidth];
      cpu::MatvecOperand products[kMaxWindow];
      for (int v = 0; v < vectors; ++v)
        products[v] = {&inputs_[v * kWidth], &stripes[cpu::stripes_for(v * kWidth)], outputs[v]};
      kernels.multiply({piece, shape.format, shape.columns, shape.rows}, 0, shape.rows, products, vectors);
    });
  }

  double peer_speed(const Matrix& shape, const PeerKernels& peer) {
    const std::vector<float> quantized = peer.quantize(shape.format, inputs_.data(), kWidth);
    return stream([&](const uint8_t* piece) {
      float outputs[kInnerWidth];
      peer.multiply({piece, shape.format, shape.columns, shape.rows}, quantized, outputs);
    });
  }

  double batch_seconds(const ExpertLayout& layout, int count) {
    ExpertRunner runner(pool_, {.width = kWidth, .inner_width = kInnerWidth, .tasks = count});
    std::vector<float> outputs(count * kWidth);
    std::vector<ExpertTask> tasks(count);
    return median(201, [&] {
      for (int t = 0; t < count; ++t) tasks[t] = {layout.at(next_piece()), 1, {{{0, &outputs[t * kWidth]}}}};
      runner.run(tasks, inputs_.data());
    });
  }

  Pool pool_;
  int threads_;
  HostMemory memory_;
  size_t piece_bytes_ = 0;
  std::atomic<size_t> next_piece_ = 0;
  std::vector<cpu::Isa> isas_;
  Random random_{1};
  std::vector<float> inputs_ = random_.floats(size_t{kMaxWindow} * kWidth);
};

}  // namespace
}  // namespace strata::test

int main(int argc, char** argv) try {
  using namespace strata;
  CpuPlan plan = plan_cpus(probe_machine());
  int threads = static_cast<int>(plan.workers.size()) + 1;
  std::string peer_path;
  std::string json_path;
  bool only_read = false;
  CLI::App app("Measures the CPU's kernels.");
  app.add_option("threads", threads, "By default, the decode core and every planned worker")
      ->check(CLI::Range(1, threads));
  app.add_option("--peer", peer_path, "llama.cpp's libggml-cpu.so, to measure its kernels too");
  app.add_option("--json", json_path, "A file for the formats' speeds, in bytes a second");
  app.add_flag("--read-loop", only_read, "Prints only the bytes a second that RAM gives");
  CLI11_PARSE(app, argc, argv);

  std::optional<test::PeerKernels> peer;
  if (!peer_path.empty()) peer.emplace(peer_path);
  plan.workers.resize(threads - 1);
  place_this_thread(ThreadRole::decode, {plan.decode});
  test::Bench bench(plan.workers);
  if (only_read) {
    fmt::print("{:.0f}\n", bench.read_speed());
    return 0;
  }
  const std::string figures = bench.report_formats(peer);
  if (!json_path.empty() && !(std::ofstream(json_path) << figures << '\n').flush())
    throw Error("cannot write {}", json_path);
  bench.report_experts();
  bench.report_sampler();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
