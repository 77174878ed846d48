#include "engine/serve/open_backend.h"

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/base/error.h"
#include "engine/base/log.h"

namespace strata::serve {
namespace {

// The CUDA back end, or the reason why this machine cannot have one.
std::unique_ptr<backend::Backend> try_cuda([[maybe_unused]] const model::Model& model,
                                           [[maybe_unused]] const backend::BackendOptions& options,
                                           [[maybe_unused]] const CpuPlan& cpus,
                                           [[maybe_unused]] const model::LoadProgress& progress,
                                           std::string& obstacle) {
#ifdef STRATA_HAS_CUDA
  obstacle = cuda::cuda_obstacle(options.device.ordinals);
  if (obstacle.empty()) return cuda::open_cuda_backend(model, options, cpus, progress);
#else
  obstacle = "this build has no CUDA back end, since it was made without nvcc";
#endif
  return nullptr;
}

}  // namespace

std::shared_ptr<const gguf::Files> open_draft_files(const std::filesystem::path& path) {
  if (path.empty()) return nullptr;
  try {
    return std::make_shared<const gguf::Files>(path);
  } catch (const Error& error) {
    throw Error("draft-model: {}", error.what());
  }
}

std::unique_ptr<backend::Backend> open_backend(const gguf::Files& files,
                                               const backend::BackendOptions& options, const CpuPlan& cpus,
                                               const model::LoadProgress& progress) {
  const model::Model model(files,
                           options.draft_files ? options.draft_files : open_draft_files(options.draft_model),
                           options.own_draft_layer, options.yarn_factor);
  for (const std::string& note : model.notes()) log::warning("{}", note);
  if (options.device.kind == backend::DeviceChoice::Kind::cpu)
    return cpu::open_cpu_backend(model, options, cpus, progress);

  std::string obstacle;
  if (auto backend = try_cuda(model, options, cpus, progress, obstacle)) return backend;
  if (options.device.kind == backend::DeviceChoice::Kind::cuda) {
    throw Error("device is cuda, but {}; put that right, or set device to cpu", obstacle);
  }
  const std::string note = "running on the CPU: " + obstacle;
  log::warning("{}", note);
  return cpu::open_cpu_backend(model, options, cpus, progress, {note});
}

}  // namespace strata::serve
