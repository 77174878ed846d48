// The time that the GPU takes to encode a screenshot of 1920 by 1080.
//
//   bench_tower MODEL MMPROJ     prints JSON: the seconds of each run, and how far the vectors of a small
//   picture are
//                                from the CPU's, as a share of their rms
#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <random>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/base/units.h"
#include "engine/model/vision/tower.h"

namespace strata {
namespace {

constexpr int kRuns = 6;

std::shared_ptr<const image::Pixels> noise(image::Size size) {
  auto pixels = std::make_shared<image::Pixels>(size);
  std::minstd_rand random(size.area());
  for (uint8_t& byte : pixels->bytes()) byte = random();
  return pixels;
}

std::vector<float> encode(backend::Backend& backend, const model::TowerShape& shape,
                          const std::shared_ptr<const image::Pixels>& pixels) {
  const int token_side = model::kMergeSide * shape.patch_side;
  std::vector<float> vectors(pixels->size().area() / token_side / token_side * shape.output_width);
  for (const auto encoding = backend.encode_image(pixels, vectors); !encoding->advance();) {
  }
  return vectors;
}

double relative_difference(std::span<const float> found, std::span<const float> expected) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    errors += std::pow(found[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

void measure(const char* model_path, const char* tower_path) {
  const gguf::Files files(model_path);
  const model::Model model(files);
  const auto tower = std::make_shared<const model::Tower>(gguf::Files(tower_path), files);
  const backend::BackendOptions options{.context = 8192, .vram_budgets = {12 * kGiB}, .tower = tower};
  const CpuPlan cpus = plan_cpus(probe_machine());
  const auto small = noise({320, 256});
  const std::vector<float> expected =
      encode(*cpu::open_cpu_backend(model, options, cpus), tower->shape(), small);

  const auto backend = cuda::open_cuda_backend(model, options, cpus);
  const double difference = relative_difference(encode(*backend, tower->shape(), small), expected);
  const auto screenshot = noise(image::fitted_size({1920, 1080}, tower->shape().limits));
  std::vector<double> seconds;
  for (int run = 0; run < kRuns; ++run) {
    backend->use_idle_time();
    const auto start = std::chrono::steady_clock::now();
    encode(*backend, tower->shape(), screenshot);
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  fmt::print("{{\"seconds\": [{}], \"difference\": {}}}\n", fmt::join(seconds, ", "), difference);
}

}  // namespace
}  // namespace strata

int main(int count, char** arguments) try {
  if (count != 3) throw strata::Error("usage: bench_tower MODEL MMPROJ");
  strata::measure(arguments[1], arguments[2]);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
