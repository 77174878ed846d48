#include "daemon/probe.h"

#include "engine/base/error.h"
#include "engine/base/json/writer.h"
#include "engine/base/platform/gpu_error.h"
#include "engine/base/platform/gpu_probe.h"
#include "engine/settings/values.h"

#ifdef STRATA_HAS_CUDA
#include "engine/backend/cuda/probe.h"
#endif

namespace strata::daemon {
namespace {

std::string obstacle_report(GpuError::Cause cause, std::string_view message) {
  json::Writer out;
  return out.begin_object().field("obstacle", message).field("cause", static_cast<int>(cause)).end().take();
}

#ifdef STRATA_HAS_CUDA

std::string report(const cuda::LinkMeasurement& link) {
  json::Writer out;
  out.begin_object().field("name", link.gpu_name).field("cuda_version", link.cuda_version);
  out.field("pci_address", settings::lower_case(link.pci_address)).field("free_bytes", link.free_bytes);
  out.field("cards", link.cards);
  return out.field("link_bytes_per_second", link.bytes_per_second).end().take();
}

std::string report(const cuda::CallbackLatency& latency) {
  json::Writer out;
  out.begin_object().field("handshakes", latency.handshakes).field("median_us", latency.median_us);
  out.field("p99_us", latency.p99_us).field("max_us", latency.max_us);
  return out.field("decode_cpu", latency.decode_cpu)
      .field("callback_cpus", latency.callback_cpus)
      .end()
      .take();
}

std::string probe(std::string_view name, int ordinal) {
  try {
    if (name == kLinkProbe) return report(cuda::measure_link(ordinal));
    return report(cuda::measure_callbacks(ordinal, name == kWarmedBeforeProbe));
  } catch (const GpuError& error) {
    return obstacle_report(error.cause(), error.what());
  } catch (const Error& error) {
    return obstacle_report(GpuError::Cause::driver, error.what());
  }
}

#else

std::string probe(std::string_view /*name*/, int /*ordinal*/) {
  return obstacle_report(GpuError::Cause::built_without_cuda, "this stratad was built without nvcc");
}

#endif

}  // namespace

bool asks_for_probe(std::span<const char* const> arguments) {
  return !arguments.empty() && std::string_view(arguments[0]) == "--probe";
}

std::string run_probe(std::span<const char* const> arguments) {
  const bool complete = arguments.size() == 3;
  const std::string_view name = complete ? arguments[1] : "";
  const std::optional<int> ordinal = settings::read_integer(complete ? arguments[2] : "", 0, 255);
  if (!ordinal || (name != kLinkProbe && name != kWarmedBeforeProbe && name != kWarmedAfterProbe))
    throw Error("--probe is for `stratactl doctor`; run that instead");
  return probe(name, *ordinal);
}

}  // namespace strata::daemon
